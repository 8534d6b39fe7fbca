#include "text/encoder/leaves.h"

#include <optional>
#include <utility>

#include <ATen/ATen.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/ops/elementwise.h>
#include <thaw/ops/linear.h>

#include "compat/fusion.h"
#include "core/messages.h"
#include "softmax/backend.h"

namespace thaw::detail::encoder {
namespace {

/// Rows `ids` [tokens] of a table that is being trained on the CPU. Row `padding_index` gets no
/// gradient.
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

// The stock constructor fills its weights at random, which takes longer than loading them.
LinearImpl::LinearImpl(int64_t in, int64_t out) : torch::nn::LinearImpl(1, 1) {
  options.in_features(in).out_features(out);
  weight.set_data(at::empty({out, in}));
  bias.set_data(at::empty({out}));
}

at::Tensor LinearImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  // A layer that trains is never cached, so it does not pay for exact rows.
  const ops::ExactRowsScope rows(!is_training() && ops::ExactRowsScope::is_active());
  return ops::linear(x, weight, bias);
}

LayerNormImpl::LayerNormImpl(const text::EncoderConfig& config)
    : torch::nn::LayerNormImpl(
          torch::nn::LayerNormOptions({config.hidden_size}).eps(config.layer_norm_eps)) {}

at::Tensor LayerNormImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  return torch::nn::LayerNormImpl::forward(x);
}

at::Tensor DropoutImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  return ops::dropout(x, probability());
}

EmbeddingImpl::EmbeddingImpl(std::string ids_name, int64_t rows, int64_t width,
                             std::optional<int64_t> padding_index)
    : torch::nn::EmbeddingImpl(torch::nn::EmbeddingOptions(rows, width)
                                   .padding_idx(padding_index)
                                   ._weight(at::empty({rows, width}))),
      ids_name_(std::move(ids_name)) {}

at::Tensor EmbeddingImpl::packed(const PassPacking& /*packing*/, const at::Tensor& ids) {
  const at::Tensor outside = (ids < 0) | (ids >= weight.size(0));
  if (outside.any().item<bool>()) {
    fail("text::Encoder", ids_name_, " holds ", ids.masked_select(outside)[0].item<int64_t>(),
         ", but the model takes 0 to ", weight.size(0) - 1);
  }
  const bool plain = !options.sparse() && !options.max_norm() && !options.scale_grad_by_freq();
  if (plain && weight.is_cpu() && weight.requires_grad() && is_training() && can_fuse({weight})) {
    return LookUpFunction::apply(weight, ids, options.padding_idx(), memory_);
  }
  memory_->release();
  return torch::nn::EmbeddingImpl::forward(ids);
}

}  // namespace thaw::detail::encoder
