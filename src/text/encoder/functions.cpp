#include "text/encoder/functions.h"

#include <bit>
#include <mutex>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/custom_function.h>

#include "core/parallel.h"

namespace thaw::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t elementwise_grain = 1 << 15;

// A new tensor like `x`, filled by kernel(first, count, x + first, y + first) in float32.
template <class Kernel>
at::Tensor map_elements(const at::Tensor& x, const Kernel& kernel) {
  const at::Tensor input = in_plain_memory(x.to(at::kFloat));
  const at::Tensor output = at::empty(input.sizes(), input.options());
  const auto* from = input.data_ptr<float>();
  auto* to = output.data_ptr<float>();
  parallel_for(input.numel(), elementwise_grain, [&](int64_t begin, int64_t end) {
    kernel(begin, end - begin, from + begin, to + begin);
  });
  return output.to(x.scalar_type());
}

struct DropoutFunction : torch::autograd::Function<DropoutFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const kernels::DropoutMask& mask) {
    context->saved_data["probability"] = mask.probability;
    context->saved_data["seed"] = std::bit_cast<int64_t>(mask.seed);
    return map_elements(x, [&](int64_t first, int64_t count, const float* from, float* to) {
      kernels::dropout(mask, first, count, from, to);
    });
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const kernels::DropoutMask mask{context->saved_data["probability"].toDouble(),
                                    std::bit_cast<uint64_t>(context->saved_data["seed"].toInt())};
    return {apply_dropout_mask(gradients[0], mask), {}};
  }
};

const char* aten_name(kernels::GeluForm form) {
  return form == kernels::GeluForm::tanh ? "tanh" : "none";
}

struct GeluFunction : torch::autograd::Function<GeluFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, kernels::GeluForm form) {
    context->save_for_backward({x});
    context->saved_data["form"] = static_cast<int64_t>(form);
    return map_elements(x, [&](int64_t, int64_t count, const float* from, float* to) {
      kernels::gelu(form, count, from, nullptr, to);
    });
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const at::Tensor x = context->get_saved_variables()[0];
    const auto form = static_cast<kernels::GeluForm>(context->saved_data["form"].toInt());
    if (at::GradMode::is_enabled())
      return {at::gelu_backward(gradients[0], x, aten_name(form)), {}};
    const at::Tensor gradient = in_plain_memory(gradients[0].to(at::kFloat));
    const auto* dy = gradient.data_ptr<float>();
    return {map_elements(x, [&](int64_t first, int64_t count, const float* from,
                                float* to) { kernels::gelu(form, count, from, dy + first, to); }),
            {}};
  }
};

}  // namespace

kernels::DropoutMask draw_dropout_mask(double probability) {
  if (probability == 0) return {};
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return {probability, generator.get<at::CPUGeneratorImpl>()->random64()};
}

at::Tensor apply_dropout_mask(const at::Tensor& x, const kernels::DropoutMask& mask) {
  return mask.probability == 0 ? x : DropoutFunction::apply(x, mask);
}

at::Tensor dropout(const at::Tensor& x, double probability) {
  if (!takes_kernels(x)) return at::dropout(x, probability, /*train=*/true);
  return apply_dropout_mask(x, draw_dropout_mask(probability));
}

at::Tensor with_gradient_of(const at::Tensor& exact, const at::Tensor& differentiable) {
  return exact - (differentiable.detach() - differentiable);
}

at::Tensor gelu(const at::Tensor& x, kernels::GeluForm form) {
  return takes_kernels(x) ? GeluFunction::apply(x, form) : at::gelu(x, aten_name(form));
}

}  // namespace thaw::detail
