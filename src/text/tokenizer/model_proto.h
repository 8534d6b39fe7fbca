// The few fields of a SentencePiece model that tokenizer.json also holds, to convert between them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace thaw::detail {

struct ModelPiece {
  enum class Kind { normal = 1, unknown = 2, control = 3 };

  std::string text;
  float score = 0;
  Kind kind = Kind::normal;
};

enum class Spaces {
  merged,  ///< SentencePiece's default: trimmed, merged and marked.
  kept
};

/// A unigram model. `character_map` is the compiled normaliser, and may be empty.
std::string write_model_proto(const std::vector<ModelPiece>& pieces, std::string_view character_map,
                              Spaces spaces = Spaces::merged);

struct ModelSettings {
  bool is_unigram = true;
  bool byte_fallback = false;
  std::string character_map;
};

/// Empty if the bytes are no protocol buffer, or if the character map points outside itself.
std::optional<ModelSettings> read_model_settings(std::string_view bytes);

/// The form in which tokenizer.json holds the character map.
std::string to_base64(const std::string& bytes);
std::optional<std::string> from_base64(const std::string& text);

}  // namespace thaw::detail
