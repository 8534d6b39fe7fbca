// Textual inversion: new tokens for a tokenizer, and their rows in an encoder's embedding table.
//
// The encoder is thaw's, a plain torch::nn::Embedding, or any eager or TorchScript module with a
// table in it. The table changes in place, so it stays frozen or tied as it was. No other thread
// may use the tokenizer or the encoder during these calls.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>
#include <thaw/core/stateful.h>
#include <thaw/text/vocabulary.h>

namespace thaw::text {

/// A file, a folder, a tensor [width] or [vectors, width], or named tensors as a file holds them.
struct InversionSource {
  InversionSource(std::filesystem::path path) : value(std::move(path)) {}
  InversionSource(const std::string& path) : value(std::filesystem::path(path)) {}
  InversionSource(const char* path) : value(std::filesystem::path(path)) {}
  InversionSource(at::Tensor vectors) : value(StateDict{{"", std::move(vectors)}}) {}
  InversionSource(StateDict tensors) : value(std::move(tensors)) {}

  std::variant<std::filesystem::path, StateDict> value;
};

struct InversionOptions {
  /// Replaces the source's own token.
  std::string token;
  /// In place of `token`: one for each source, where "" keeps its own. For a single bare tensor,
  /// one for each of its rows.
  std::vector<std::string> tokens;
  /// The tensor to take from a source that has several, such as "clip_l" or "clip_g".
  std::string part;
  /// For a folder: where to look inside it.
  std::filesystem::path subfolder;
  /// For a folder: by default learned_embeds.safetensors, then learned_embeds.bin.
  std::string file_name;
  /// The path of the table or its module. Needed only if the encoder has several tables and none
  /// has a usual name, such as word_embeddings or token_embedding.
  std::string table;
};

/// Adds the tokens and their rows, and returns the tokens. n vectors become "tok", "tok_1" ...
/// "tok_{n-1}", and "tok" in a text then stands for all n. A token's row is its id.
THAW_API std::vector<std::string> load_textual_inversion(const InversionSource& source,
                                                         Vocabulary& tokenizer,
                                                         const ModuleRef& encoder,
                                                         const InversionOptions& options = {});

/// Loads all the sources or none.
THAW_API std::vector<std::string> load_textual_inversions(
    const std::vector<InversionSource>& sources, Vocabulary& tokenizer, const ModuleRef& encoder,
    const InversionOptions& options = {});

struct PlaceholderOptions {
  /// How many rows the token stands for.
  int64_t vectors = 1;
  /// The word of one token whose row they start as, or that token as the vocabulary spells it. A
  /// Vocabulary of your own takes only the latter. By default they start as the mean of all rows.
  std::string initializer;
  /// As in InversionOptions.
  std::string table;
};

/// Adds a token to be trained, as if it had been loaded.
THAW_API std::vector<std::string> add_placeholder(const std::string& token, Vocabulary& tokenizer,
                                                  const ModuleRef& encoder,
                                                  const PlaceholderOptions& options = {});

struct PlaceholderSelection {
  /// Placeholders, each with all its vectors. By default, all that the tokenizer has.
  std::vector<std::string> tokens;
  /// As in InversionOptions.
  std::string table;
};

/// Removes tokens and their rows. Later tokens move down, with their rows, to close the gap.
THAW_API void unload_textual_inversion(Vocabulary& tokenizer, const ModuleRef& encoder,
                                       const PlaceholderSelection& selection = {});

/// Writes one placeholder as diffusers reads it, and returns the file. `path` ends in
/// ".safetensors", or is a folder, which gets learned_embeds.safetensors. A file there that holds
/// anything but this token is an error.
THAW_API std::filesystem::path save_textual_inversion(const std::filesystem::path& path,
                                                      const Vocabulary& tokenizer,
                                                      const ModuleRef& encoder,
                                                      const PlaceholderSelection& selection = {});

/// While it lives, the placeholders' rows are parameters of their own. They get the table's
/// gradient and the table gets none, so no optimizer moves another row or keeps state for it.
///
/// It keeps the table's requires_grad set, and at its end leaves the flag as you or a Freezer last
/// asked. The rows follow the encoder through a cast or a move. It may outlive the encoder.
class THAW_API TrainableTokens : public Stateful {
 public:
  [[nodiscard]] TrainableTokens(const Vocabulary& tokenizer, const ModuleRef& encoder,
                                const PlaceholderSelection& selection = {});
  TrainableTokens(TrainableTokens&&) noexcept;
  TrainableTokens& operator=(TrainableTokens&&) noexcept;
  ~TrainableTokens() override;

  /// For the optimizer: [vectors, width] for each placeholder, in the order of their ids. They are
  /// the table's own memory, so a step reaches the encoder at once.
  std::vector<at::Tensor> parameters() const;

  /// A module of those parameters alone, each named for its token, with "." as "%2E" and "%" as
  /// "%25". It is the model to give a Checkpointer or a DataParallel, or to register in yours if
  /// more than the tokens learn. The tokens go on training for as long as anything holds it.
  std::shared_ptr<torch::nn::Module> module() const;

  /// Those of module(), for CheckpointOptions::state.
  StateDict state_dict() const override;
  Commit prepare_load(const StateDict& saved) override;

 private:
  class Route;
  std::shared_ptr<Route> route_;
};

}  // namespace thaw::text
