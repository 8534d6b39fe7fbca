#include "text/encoder/linear_head.h"

#include <utility>

#include <ATen/ATen.h>

#include <thaw/core/tree.h>
#include <thaw/softmax/cross_entropy.h>

#include "compat/host.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

using text::Task;

constexpr auto loss_caller = "text::TaskModel::loss";

at::Tensor tagging_loss(const at::Tensor& logits, const at::Tensor& tags, const at::Tensor& mask) {
  if (!c10::isIntegralType(tags.scalar_type(), /*includeBool=*/false) ||
      tags.sizes() != logits.sizes().slice(0, 2)) {
    fail(loss_caller, "the targets must be integers ", logits.sizes().slice(0, 2),
         " like the input, not ", tags.scalar_type(), " ", tags.sizes());
  }
  const CrossEntropyOptions options;
  const at::Tensor known = known_on_host(tags);
  at::Tensor counted = (known.defined() ? known : tags).to(at::kLong);
  if (mask.defined()) {
    const at::Tensor is_padding = (known.defined() ? fetch_to_host(mask) : mask) == 0;
    counted = counted.masked_fill(to_device(is_padding, counted.device()), options.ignore_index);
  }
  return thaw::cross_entropy(logits, counted, options);
}

at::Tensor scoring_loss(Task task, const at::Tensor& logits, const at::Tensor& targets) {
  // Broadcasting would compare every row with every target.
  const bool one_each = logits.size(1) == 1 && targets.dim() == 1;
  if (targets.sizes() != logits.sizes().slice(0, one_each ? 1 : 2)) {
    fail(loss_caller, "the targets must be ", logits.sizes(), ", a number for each label, not ",
         targets.sizes());
  }
  const at::Tensor scores = logits.to(c10::promoteTypes(logits.scalar_type(), at::kFloat));
  const at::Tensor wanted =
      to_device_as(targets, scores.device(), scores.scalar_type()).reshape_as(scores);
  return task == Task::regress ? at::mse_loss(scores, wanted)
                               : at::binary_cross_entropy_with_logits(scores, wanted);
}

}  // namespace

LinearHeadModelImpl::LinearHeadModelImpl(text::Encoder encoder, text::HeadOptions options)
    : TaskModel("text::add_head", std::move(encoder), std::move(options)),
      dropout_(register_module("dropout", encoder::Dropout(dropout_probability()))),
      head_(register_module(
          "head", encoder::Linear(this->encoder()->config().hidden_size, std::ssize(labels())))) {
  for (const at::Tensor& parameter : head_->parameters()) parameter.detach().zero_();
  head_->to(device_of(this->encoder()), dtype_of(this->encoder()));
  dropout_->train(is_training());
  head_->train(is_training());
}

at::Tensor LinearHeadModelImpl::forward(const text::EncoderInput& input) {
  const text::EncoderOutput output = encoder()->forward(input);
  const bool tags = task() == Task::tokens;
  const at::Tensor& features = tags ? output.last_hidden_state : output.pooler_output;
  const at::Tensor real = tags && input.attention_mask.defined()
                              ? fetch_to_host(input.attention_mask).to(at::kBool)
                              : at::ones(features.sizes().slice(0, tags ? 2 : 1), at::kBool);
  const PassPacking packing({.mask = to_device(real, features.device())});
  const at::Tensor kept = run_packed(dropout_, packing, packing.pack(features));
  return packing.unpack(run_packed(head_, packing, kept));
}

at::Tensor LinearHeadModelImpl::logits(const text::EncoderInput& input) {
  return dynamic_cast<LinearHeadModel::Impl&>(*this).forward(input);  // Through the hooks.
}

at::Tensor LinearHeadModelImpl::loss(const text::EncoderInput& input, const at::Tensor& targets) {
  if (!targets.defined()) fail(loss_caller, "the targets are undefined");
  return task() == Task::tokens ? tagging_loss(logits(input), targets, input.attention_mask)
                                : scoring_loss(task(), logits(input), targets);
}

}  // namespace thaw::detail
