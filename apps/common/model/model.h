// The model that is trained or run, whether it is thaw's own encoder or one from thaw-export.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <torch/nn/module.h>

#include "model/tokens.h"
#include "table/task_kind.h"

namespace finetune {

/// What a model is for. A trained folder has it in thaw-task.json.
struct Purpose {
  TaskKind task = TaskKind::classify;
  /// The name of each output of the head: "score" for regress, and none for causal-lm.
  std::vector<std::string> labels;
  /// Those of the training file, if known. A model for pairs has the second.
  std::string text_column, pair_column;
};

/// The parts of a model, as paths in Model::module().
struct Anatomy {
  /// The parts that thaw one by one, from the bottom up: the embeddings, then each layer.
  std::string layers;
  /// Other parts below the layers, such as a bias that they share. They thaw with the embeddings.
  std::vector<std::string> beside_embeddings;
  /// The linear layer that gives the logits. A language model's may be tied to its embeddings.
  std::string head;
  /// Parameters in or below the layers that are random in the folder.
  std::vector<std::string> new_in_layers;
  /// The layers without the embeddings.
  int64_t depth = 0;
  int64_t width = 0;
  /// The length that was asked for, or what the model takes if that is less.
  int64_t max_length = 0;
  /// What must fill a batch: a decoder finds the last token of a row by it.
  std::optional<int64_t> pad_id;
  bool head_has_bias = true;

  /// `layers` without the embeddings.
  std::string above_embeddings() const { return layers.substr(layers.find(',') + 2); }
};

class Model {
 public:
  virtual ~Model() = default;

  virtual torch::nn::Module& module() const = 0;
  /// A tied one comes once.
  std::vector<at::Tensor> parameters() const;

  /// [batch, labels]. For tokens and causal-lm [batch, length, labels or vocabulary].
  virtual at::Tensor logits(const Tokens& tokens) const = 0;
  /// The mean over the targets, which are as transformers takes its `labels`.
  virtual at::Tensor loss(const Tokens& tokens, const at::Tensor& targets) const = 0;

  /// If not, the head starts at zero.
  virtual bool has_trained_head() const = 0;
  /// Whether a layer gives a row the same bits in any batch.
  virtual bool has_exact_rows() const = 0;
  /// Of the weights as they are now, and of all else that decides what they compute.
  virtual uint64_t checksum() const = 0;

  /// The modules that an adapter must hold whole: the head, and others that are not pretrained.
  virtual std::vector<std::string> new_modules() const = 0;

  /// Writes config.json and model.safetensors for transformers, and an export's graph.
  virtual void save(const std::filesystem::path& folder) const = 0;
  /// How many times those files hold each weight.
  virtual int saved_copies() const = 0;
};

/// A pretrained model to start from.
struct Base {
  std::filesystem::path folder;
  /// Given, the weights are not the folder's but random ones from this seed.
  std::optional<uint64_t> scratch_seed;
};

/// Reads the folder, and refuses one that cannot do the task. For an architecture that needs an
/// export, the message has the command that writes one to `export_to`.
Anatomy describe_model(const Base& base, TaskKind task, int64_t max_length,
                       const std::filesystem::path& export_to = "exported-model");

/// The model as a run starts from it, on thaw::current_device().
std::unique_ptr<Model> load_model(const Base& base, const Purpose& purpose);

/// The folder's tokenizer, which cuts and pads as the model needs. For tokens, a text's first
/// word is spelt as any other.
std::shared_ptr<thaw::text::Tokenizer> load_tokenizer(const std::filesystem::path& folder,
                                                      TaskKind task, const Anatomy& anatomy);

}  // namespace finetune
