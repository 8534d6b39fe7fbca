#include <cmath>
#include <set>
#include <utility>

#include <thaw/text/classifier.h>
#include <thaw/text/task_model.h>

#include "core/adapter.h"
#include "core/messages.h"
#include "text/encoder/linear_head.h"
#include "text/encoder/parts.h"

namespace thaw::text {
namespace {

void check_head(const char* caller, const Encoder& encoder, const HeadOptions& options) {
  if (encoder.is_empty()) detail::fail(caller, "the encoder is empty");
  const bool chooses = options.task == Task::classify || options.task == Task::tokens;
  if (chooses && options.labels.size() < 2) {
    detail::fail(caller, "needs at least two labels, but got ", detail::quote_list(options.labels));
  }
  if (options.labels.empty()) detail::fail(caller, "needs a label for each output, but got none");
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

/// Another encoder over the same embeddings and layers.
Encoder without_pooler(const Encoder& encoder) {
  auto parts = std::make_shared<detail::EncoderParts>(detail::EncoderParts::of(*encoder));
  parts->pooler = nullptr;
  parts->config.add_pooling_layer = false;
  return Encoder(std::move(parts), encoder->is_training());
}

}  // namespace

TaskModel::TaskModel(const char* caller, Encoder encoder, HeadOptions options)
    : encoder_(std::move(encoder)), options_(std::move(options)) {
  check_head(caller, encoder_, options_);
  // Before the encoder's modules are added, so that theirs stay as they are.
  Module::train(encoder_->is_training());

  if (task() != Task::tokens) {
    encoder_->ensure_pooler();
    if (detail::architecture_of(encoder_->config()).drops_pooler_input) {
      encoder_->parts_->pooler->input_dropout = dropout_probability();
    }
  } else if (encoder_->config().add_pooling_layer) {
    encoder_ = without_pooler(encoder_);
  }
  for (const auto& child : encoder_->named_children()) register_module(child.key(), child.value());
}

double TaskModel::dropout_probability() const {
  if (options_.dropout) return *options_.dropout;
  const EncoderConfig config = encoder_->config();
  const auto own =
      task() == Task::tokens ? std::nullopt : detail::architecture_of(config).sequence_dropout;
  return own.value_or(config.hidden_dropout_prob);
}

void TaskModel::train(bool on) {
  encoder_->train(on);
  Module::train(on);
}

std::shared_ptr<torch::nn::Module> TaskModel::clone(const std::optional<at::Device>& device) const {
  detail::refuse_adapted("text::TaskModel::clone", *this);
  const Encoder blank(std::make_shared<detail::EncoderParts>(encoder_->config()));
  blank->parts_->sentence_files = encoder_->parts_->sentence_files;
  auto copy = add_head(blank, options_);
  detail::finish_clone(*this, *copy, device);
  return copy;
}

void TaskModel::clone_(Module& original, const std::optional<at::Device>& device) {
  detail::refuse_adapted("text::TaskModel::clone", original);
  detail::finish_clone(original, *this, device);
}

std::shared_ptr<TaskModel> add_head(Encoder encoder, HeadOptions options) {
  if (options.task != Task::classify) {
    return detail::LinearHeadModel(std::move(encoder), std::move(options)).ptr();
  }
  return SequenceClassifier(std::move(encoder),
                            SequenceClassifierOptions{std::move(options.labels), options.dropout})
      .ptr();
}

}  // namespace thaw::text
