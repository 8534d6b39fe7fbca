#include <algorithm>
#include <utility>

#include <thaw/core/tree.h>
#include <thaw/text/classifier.h>

#include "softmax/head_loss.h"

namespace thaw::text {

SequenceClassifierImpl::SequenceClassifierImpl(Encoder encoder, SequenceClassifierOptions options)
    : TaskModel("text::SequenceClassifier", std::move(encoder),
                {.task = Task::classify, .labels = options.labels, .dropout = options.dropout}),
      options_(std::move(options)) {
  const Encoder body = this->encoder();
  dropout_ = register_module(
      "dropout", std::make_shared<Hookable<torch::nn::DropoutImpl>>(dropout_probability()));
  head = register_module("head", SoftmaxHead(body->config().hidden_size, std::ssize(labels())));
  head->to(device_of(body), dtype_of(body));
  dropout_->train(is_training());
  head->train(is_training());
}

at::Tensor SequenceClassifierImpl::forward(const EncoderInput& input) {
  return head(features(input));
}

at::Tensor SequenceClassifierImpl::logits(const EncoderInput& input) {
  return head->logits(features(input));
}

at::Tensor SequenceClassifierImpl::loss(const EncoderInput& input, const at::Tensor& targets) {
  using detail::HeadLoss;
  const detail::Interest interest = HeadLoss::interest_in(*this);
  if (interest == detail::Interest::none) return head->loss(features(input), targets);
  const auto seen = std::make_shared<at::Tensor>();
  const at::Tensor probabilities = HeadLoss::run_hooked(
      *this, input, [this, weak = std::weak_ptr(seen)](const EncoderInput& given) {
        return HeadLoss::probabilities(*head, features(given), weak);
      });
  return HeadLoss::after_hooks(*head, std::max(interest, HeadLoss::interest_in(*head)), *seen,
                               probabilities, targets, {});
}

at::Tensor SequenceClassifierImpl::features(const EncoderInput& input) {
  return dropout_->forward(encoder()->forward(input).pooler_output);
}

}  // namespace thaw::text
