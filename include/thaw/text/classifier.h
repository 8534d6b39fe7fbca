// A label for a whole text: an encoder, its pooler, dropout and a SoftmaxHead.
//
// It is saved as, and loaded from, the folder of transformers' AutoModelForSequenceClassification.
// Several threads may run one classifier at once.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/dropout.h>

#include <thaw/core/api.h>
#include <thaw/hooks/hookable.h>
#include <thaw/softmax/head.h>
#include <thaw/text/encoder.h>
#include <thaw/text/task_model.h>

namespace thaw::text {

struct SequenceClassifierOptions {
  /// The name of each class, by its index. At least two, all different.
  std::vector<std::string> labels;
  /// Dropout before the head. Default: that of transformers, which is mostly hidden_dropout_prob.
  std::optional<double> dropout;
};

/// Its children are "embeddings", "encoder", "pooler", "dropout" and "head" for every model type,
/// so a selector written for an encoder also fits its classifier.
class THAW_API SequenceClassifierImpl : public TaskModel {
 public:
  /// Shares the modules of `encoder` and takes on its mode, device and dtype. An encoder without a
  /// pooler gets a random one. The head starts at zero.
  SequenceClassifierImpl(Encoder encoder, SequenceClassifierOptions options);

  /// Probabilities [batch, classes], at the head's temperature.
  at::Tensor forward(const EncoderInput& input);
  /// [batch, classes], not divided by the temperature.
  at::Tensor logits(const EncoderInput& input) override;
  /// The head's mean loss. `targets` are class indices [batch] or probabilities [batch, classes].
  at::Tensor loss(const EncoderInput& input, const at::Tensor& targets) override;
  /// What the head is given: [batch, width].
  at::Tensor features(const EncoderInput& input);

  const SequenceClassifierOptions& options() const { return options_; }

  SoftmaxHead head{nullptr};

 private:
  SequenceClassifierOptions options_;
  std::shared_ptr<Hookable<torch::nn::DropoutImpl>> dropout_;
};
THAW_MODULE(SequenceClassifier);

/// Loads a trained classifier, in eval mode and at temperature 1. To start a new one, give
/// load_encoder's result to SequenceClassifier. Heads for other tasks are load_task_model's.
THAW_API SequenceClassifier load_classifier(const std::filesystem::path& folder,
                                            const ModelOptions& options = {});

/// Writes config.json, with the labels, and model.safetensors, with the head divided by its
/// temperature. Save the tokenizer into the same folder.
THAW_API void save_classifier(const std::filesystem::path& folder,
                              const SequenceClassifier& classifier);

}  // namespace thaw::text
