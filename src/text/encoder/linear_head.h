// The model of every task whose head is a plain linear layer: all but classify.
#pragma once

#include <thaw/text/task_model.h>

#include "text/encoder/leaves.h"

namespace thaw::detail {

/// Made only through its holder.
class LinearHeadModelImpl : public text::TaskModel {
 public:
  LinearHeadModelImpl(text::Encoder encoder, text::HeadOptions options);

  /// The logits, which is what hooks on the model see.
  at::Tensor forward(const text::EncoderInput& input);

  at::Tensor logits(const text::EncoderInput& input) override;
  at::Tensor loss(const text::EncoderInput& input, const at::Tensor& targets) override;

 private:
  encoder::Dropout dropout_;
  encoder::Linear head_;
};
THAW_MODULE(LinearHeadModel);

}  // namespace thaw::detail
