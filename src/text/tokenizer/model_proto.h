// The few fields of a SentencePiece model that tokenizer.json also holds, to convert between them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace thaw::detail::tokenizing {

struct ModelPiece {
  enum class Kind { normal = 1, unknown, control, user_defined, unused, byte };

  std::string text;
  double score = 0;
  Kind kind = Kind::normal;
};

enum class Spaces {
  merged,  ///< SentencePiece's default: trimmed, merged and marked.
  kept
};

/// A unigram model. `character_map` is the compiled normaliser, and may be empty.
std::string write_model_proto(const std::vector<ModelPiece>& pieces, std::string_view character_map,
                              Spaces spaces = Spaces::merged);

struct ModelFile {
  std::vector<ModelPiece> pieces;
  std::string character_map;
  bool is_unigram = true;
  bool byte_fallback = false;
  std::string bytes;  ///< The whole file.
};

/// Empty if the bytes are no model.
std::optional<ModelFile> read_model_proto(std::string bytes);

/// The form in which tokenizer.json holds the character map.
std::string to_base64(const std::string& bytes);
std::optional<std::string> from_base64(const std::string& text);

}  // namespace thaw::detail::tokenizing
