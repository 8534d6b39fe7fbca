// The classes of transformers that build their own stages, from a vocabulary and a few settings.
// Any other tokenizer needs a tokenizer.json, which is run as it is written.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer/folder.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/stages/frame.h"

namespace thaw::detail::tokenizing {

/// The class under which transformers too runs a tokenizer.json as it is written.
inline constexpr auto generic_tokenizer_class = "PreTrainedTokenizerFast";

struct TokenizerClass {
  enum class Stages { bert, xlm_roberta, byte_level, clip };

  Stages stages;
  /// From the ids of cls and sep, or else of bos and eos. Null if a text has nothing around it.
  Frame (*frame)(int64_t start, int64_t end);
  text::SpecialTokens special_tokens;  ///< Unless the folder names others.
  std::vector<std::string> names;      ///< It is saved under the first.
  std::vector<std::string> model_types;
  bool trims_offsets = false;
};

struct LoadedPipeline {
  std::shared_ptr<const Pipeline> pipeline;
  /// Null if tokenizer.json is run as it is written.
  const TokenizerClass* built_by = nullptr;
  /// The entries of tokenizer_config.json from which transformers builds the same stages.
  Json config;
};

LoadedPipeline load_pipeline(const TokenizerFolder& folder, const text::TokenizerOptions& options);

/// The class that a folder names, if thaw has it. Without a tokenizer.json any other is refused.
const TokenizerClass* named_class(const TokenizerFolder& folder);
/// The first class with these stages.
const TokenizerClass& class_with(TokenizerClass::Stages stages);

}  // namespace thaw::detail::tokenizing
