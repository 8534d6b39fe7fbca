// The children of the encoder. Padded tensors pass between them.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "text/encoder/architectures.h"
#include "text/encoder/layer.h"

namespace thaw::detail::encoder {

struct EmbeddingsImpl : torch::nn::Module {
  explicit EmbeddingsImpl(const text::EncoderConfig& config);
  /// `words` are ids [batch, length], or the vectors [batch, length, width] to use instead.
  at::Tensor forward(const at::Tensor& words, const at::Tensor& types, const at::Tensor& positions,
                     const Pass& pass) {
    return run_padded(*this, pass, words, types, positions);
  }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& words, const at::Tensor& types,
                    const at::Tensor& positions);

  Embedding word_table, position_table;
  Embedding type_table;  // Empty in an architecture without token types.
  LayerNorm norm;
  Dropout dropout;
};
THAW_MODULE(Embeddings);

/// "encoder.layer": runs its children in turn.
struct LayersImpl : torch::nn::Module {
  explicit LayersImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass);

  std::vector<Layer> layers;
};
THAW_MODULE(Layers);

/// "encoder", which is there for the sake of its name.
struct StackImpl : torch::nn::Module {
  explicit StackImpl(const text::EncoderConfig& config)
      : layers(register_module("layer", Layers(config))) {}
  at::Tensor forward(const at::Tensor& x, const Pass& pass) { return layers->forward(x, pass); }

  Layers layers;
};
THAW_MODULE(Stack);

/// activation(dense(each row's first real token)), or zeros for a row that has none.
struct PoolerImpl : torch::nn::Module {
  explicit PoolerImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass);

  Linear dense;
  Architecture::Activation activation;
  double input_dropout = 0;  // Set by a head, in the architectures that have it.
};
THAW_MODULE(Pooler);

}  // namespace thaw::detail::encoder

namespace thaw::detail {

/// The files that make a model folder one for sentence-transformers, by their path in it. An
/// encoder carries them from the folder that it came from to those that it is saved in.
using SentenceFiles = std::map<std::filesystem::path, std::string>;

struct EncoderParts {
  /// On the CPU and uninitialised. `config` has been checked.
  explicit EncoderParts(const text::EncoderConfig& config);

  static EncoderParts& of(const text::EncoderImpl& encoder) { return *encoder.parts_; }

  text::EncoderConfig config;
  encoder::Embeddings embeddings;
  encoder::Stack stack;
  encoder::Pooler pooler{nullptr};
  std::shared_ptr<const SentenceFiles> sentence_files;  ///< May be null.
};

/// Draws the weights under `module` as transformers does, from the CPU's default generator.
void initialize_like_bert(torch::nn::Module& module, double deviation);

/// Gives `copy`, a module of the same shape, the values, dtypes, frozen state and modes of
/// `original`, and its devices unless `device` is given.
void finish_clone(const torch::nn::Module& original, torch::nn::Module& copy,
                  const std::optional<at::Device>& device);

}  // namespace thaw::detail
