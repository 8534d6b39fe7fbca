// An encoder under a head: for a class, scores, a set of labels, or a tag for each token.
//
// It is saved as, and loaded from, the folder of transformers' AutoModelForSequenceClassification
// or AutoModelForTokenClassification. Several threads may run one model at once.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

#include <thaw/core/api.h>
#include <thaw/core/python_names.h>
#include <thaw/text/encoder.h>

namespace thaw::text {

enum class Task {
  /// One of the labels. Targets are indices [batch] or probabilities [batch, labels], and the loss
  /// is cross-entropy. The model is a SequenceClassifier.
  classify,
  /// A number for each label. Targets are [batch, labels], or [batch] for one label, and the loss
  /// is the squared error.
  regress,
  /// Any of the labels, each with the sigmoid of its logit. Targets are [batch, labels], from 0 to
  /// 1, and the loss is binary cross-entropy.
  multi_label,
  /// One of the labels for each token. Targets are indices [batch, length], where -100 leaves a
  /// token out as padding is, and the loss is cross-entropy.
  tokens,
};

struct HeadOptions {
  Task task = Task::classify;
  /// The name of each output, by its index, all different. classify and tokens need two at least.
  std::vector<std::string> labels;
  /// Dropout before the head. Default: that of transformers, which is mostly hidden_dropout_prob.
  std::optional<double> dropout;
};

/// Its children are "embeddings", "encoder", "pooler" (but not for tokens), "dropout" and "head"
/// for every model type, so a selector written for an encoder also fits here. The head has a
/// "weight" [labels, width] and a "bias".
class THAW_API TaskModel : public torch::nn::Module, public detail::PythonNames {
 public:
  /// [batch, labels]. For tokens [batch, length, labels], with zeros at the padding.
  virtual at::Tensor logits(const EncoderInput& input) = 0;
  /// The mean over all targets, as in transformers.
  virtual at::Tensor loss(const EncoderInput& input, const at::Tensor& targets) = 0;

  Task task() const { return options_.task; }
  const std::vector<std::string>& labels() const { return options_.labels; }
  const HeadOptions& head_options() const { return options_; }
  /// It shares this model's modules.
  Encoder encoder() const { return encoder_; }

  void train(bool on = true) override;
  std::shared_ptr<Module> clone(const std::optional<at::Device>& device = {}) const override;

 protected:
  /// Registers the encoder's children. Errors are from `caller`.
  TaskModel(const char* caller, Encoder encoder, HeadOptions options);
  /// The option, or its default.
  double dropout_probability() const;

 private:
  void clone_(Module& original, const std::optional<at::Device>& device) override;
  std::string python_path(std::string_view path) const override;

  Encoder encoder_;
  HeadOptions options_;
};

/// Shares the modules of `encoder` and takes on its mode, device and dtype. An encoder without a
/// pooler gets a random one, if the task needs it. The head starts at zero.
THAW_API std::shared_ptr<TaskModel> add_head(Encoder encoder, HeadOptions options);

/// What transformers' class for the task calls the module or parameter at `path`, if it has the
/// like: "head" is "classifier" in a BERT, and "embeddings" is "bert.embeddings".
THAW_API std::optional<std::string> transformers_name(const TaskModel& model,
                                                      std::string_view path);

/// The task and the labels of the trained head in a folder, if it has one that load_task_model
/// reads.
THAW_API std::optional<HeadOptions> load_head_options(const std::filesystem::path& folder);

/// Loads a trained model of any task, in eval mode.
THAW_API std::shared_ptr<TaskModel> load_task_model(const std::filesystem::path& folder,
                                                    const ModelOptions& options = {});

/// Writes config.json, with the task and the labels, and model.safetensors, with the head divided
/// by `temperature` and by a SoftmaxHead's own. Save the tokenizer into the same folder.
THAW_API void save_task_model(const std::filesystem::path& folder, const TaskModel& model,
                              double temperature = 1);

}  // namespace thaw::text
