#include <bit>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/ops/elementwise.h>

#include "compat/operators.h"
#include "compat/parallel.h"
#include "core/messages.h"
#include "kernels/gelu.h"
#include "ops/backend.h"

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
    if (at::GradMode::is_enabled()) {
      const char* name = form == kernels::GeluForm::tanh ? "tanh" : "none";
      return {at::gelu_backward(gradients[0], x, name), {}};
    }
    const at::Tensor gradient = in_plain_memory(gradients[0].to(at::kFloat));
    const auto* dy = gradient.data_ptr<float>();
    return {map_elements(x, [&](int64_t first, int64_t count, const float* from,
                                float* to) { kernels::gelu(form, count, from, dy + first, to); }),
            {}};
  }
};

}  // namespace

void check_probability(std::string_view caller, double probability) {
  if (probability >= 0 && probability <= 1) return;
  fail(caller, "the probability of dropout is ", probability, ", but must be from 0 to 1.");
}

kernels::DropoutMask draw_dropout_mask(double probability) {
  return {probability, probability == 0 ? 0 : draw_seed()};
}

at::Tensor apply_dropout_mask(const at::Tensor& x, const kernels::DropoutMask& mask) {
  return mask.probability == 0 ? x : DropoutFunction::apply(x, mask);
}

}  // namespace thaw::detail

namespace thaw::ops {

at::Tensor plain::gelu(const at::Tensor& x, GeluForm form) {
  return at::gelu(x, form == GeluForm::tanh ? "tanh" : "none");
}

at::Tensor gelu(const at::Tensor& x, GeluForm form) {
  if (!detail::takes_kernels(x)) return plain::gelu(x, form);
  return detail::GeluFunction::apply(
      x, form == GeluForm::tanh ? kernels::GeluForm::tanh : kernels::GeluForm::erf);
}

at::Tensor plain::dropout(const at::Tensor& x, double probability, bool training) {
  return at::dropout(x, probability, training);
}

at::Tensor dropout(const at::Tensor& x, double probability, bool training) {
  detail::check_probability("ops::dropout", probability);
  if (!training || !detail::takes_kernels(x)) return plain::dropout(x, probability, training);
  return detail::apply_dropout_mask(x, detail::draw_dropout_mask(probability));
}

}  // namespace thaw::ops
