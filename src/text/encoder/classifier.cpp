#include <cmath>
#include <set>
#include <utility>

#include <thaw/core/tree.h>
#include <thaw/text/classifier.h>

#include "core/messages.h"
#include "softmax/head_loss.h"
#include "text/encoder/parts.h"

namespace thaw::text {
namespace {

void check_classifier(const Encoder& encoder, const SequenceClassifierOptions& options) {
  constexpr auto caller = "text::SequenceClassifier";
  if (encoder.is_empty()) detail::fail(caller, "the encoder is empty");
  if (options.labels.size() < 2) {
    detail::fail(caller, "needs at least two labels, but got ", detail::quote_list(options.labels));
  }
  std::set<std::string_view> seen;
  for (const auto& label : options.labels) {
    if (!seen.insert(label).second) {
      detail::fail(caller, "the label ", detail::quote(label), " is given twice");
    }
  }
  if (const double dropout = options.dropout.value_or(0);
      std::isnan(dropout) || dropout < 0 || dropout > 1) {
    detail::fail(caller, "dropout is ", dropout, ", but must be from 0 to 1");
  }
}

}  // namespace

SequenceClassifierImpl::SequenceClassifierImpl(Encoder encoder, SequenceClassifierOptions options)
    : encoder_(std::move(encoder)), options_(std::move(options)) {
  check_classifier(encoder_, options_);
  const EncoderConfig config = encoder_->config();
  // Before the encoder's modules are added, so that theirs stay as they are.
  Module::train(encoder_->is_training());

  encoder_->ensure_pooler();
  for (const auto& child : encoder_->named_children()) register_module(child.key(), child.value());
  dropout_ = register_module("dropout", std::make_shared<Hookable<torch::nn::DropoutImpl>>(
                                            options_.dropout.value_or(config.hidden_dropout_prob)));
  head = register_module(
      "head", SoftmaxHead(config.hidden_size, static_cast<int64_t>(options_.labels.size())));
  head->to(device_of(encoder_), dtype_of(encoder_));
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
  const at::Tensor labels = targets.defined() ? targets.to(head->weight.device()) : targets;
  const detail::Interest interest = HeadLoss::interest_in(*this);
  if (interest == detail::Interest::none) return head->loss(features(input), labels);
  const auto seen = std::make_shared<at::Tensor>();
  const at::Tensor probabilities = HeadLoss::run_hooked(
      *this, input, [this, weak = std::weak_ptr(seen)](const EncoderInput& given) {
        return HeadLoss::probabilities(*head, features(given), weak);
      });
  return HeadLoss::after_hooks(*head, std::max(interest, HeadLoss::interest_in(*head)), *seen,
                               probabilities, labels, {});
}

at::Tensor SequenceClassifierImpl::features(const EncoderInput& input) {
  return dropout_->forward(encoder_->forward(input).pooler_output);
}

void SequenceClassifierImpl::train(bool on) {
  encoder_->train(on);
  Module::train(on);
}

std::shared_ptr<torch::nn::Module> SequenceClassifierImpl::clone(
    const std::optional<at::Device>& device) const {
  const Encoder blank(std::make_shared<detail::EncoderParts>(encoder_->config()));
  detail::EncoderParts::of(*blank).sentence_files =
      detail::EncoderParts::of(*encoder_).sentence_files;
  SequenceClassifier copy(blank, options_);
  detail::finish_clone(*this, *copy, device);
  return copy.ptr();
}

void SequenceClassifierImpl::clone_(Module& original, const std::optional<at::Device>& device) {
  detail::finish_clone(original, *this, device);
}

}  // namespace thaw::text
