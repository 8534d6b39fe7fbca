#include "fast/look_up.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "compat/allocation.h"
#include "compat/fusion.h"
#include "core/adapter.h"

namespace thaw::detail {
namespace {

struct LookUpFunction : torch::autograd::Function<LookUpFunction> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& table,
                            const at::Tensor& ids, std::optional<int64_t> padding_index,
                            const c10::intrusive_ptr<GradientMemory>& memory) {
    context->save_for_backward({ids});
    context->saved_data = {{"shape", table.sizes().vec()},
                           {"padding_index", padding_index},
                           {"memory", c10::IValue::make_capsule(memory)}};
    return table.index_select(0, ids);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    auto& data = context->saved_data;
    const auto memory =
        c10::static_intrusive_pointer_cast<GradientMemory>(data["memory"].toCapsule());
    at::Tensor sum = memory->zeros(data["shape"].toIntVector(), gradients[0].options());
    sum.index_add_(0, context->get_saved_variables()[0], gradients[0]);
    if (const auto row = data["padding_index"].toOptional<int64_t>()) sum[*row].zero_();
    return {sum, {}, {}, {}};
  }
};

}  // namespace

at::Tensor GradientMemory::zeros(at::IntArrayRef shape, const at::TensorOptions& options) {
  const size_t bytes = c10::multiply_integers(shape) * options.dtype().itemsize();
  const std::scoped_lock lock(mutex_);
  if (!storage_ || !storage_.unique() || storage_.nbytes() != bytes) {
    storage_ = empty_for_writing(shape, options).storage();
  }
  return at::empty({0}, options).set_(storage_, 0, shape).zero_();
}

void GradientMemory::release() {
  const std::scoped_lock lock(mutex_);
  storage_ = {};
}

bool takes_look_up(const at::Tensor& table) {
  return table.is_cpu() && table.requires_grad() && can_fuse({table}) && !is_adapted(table);
}

at::Tensor look_up(const at::Tensor& table, const at::Tensor& ids,
                   std::optional<int64_t> padding_index,
                   const c10::intrusive_ptr<GradientMemory>& memory) {
  return LookUpFunction::apply(table, ids, padding_index, memory);
}

}  // namespace thaw::detail
