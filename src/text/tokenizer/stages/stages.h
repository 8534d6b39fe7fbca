// The stages of tokenizer.json, each as a function. To add one, add a row to the table in
// normalizers.cpp, pre_tokenizers.cpp or decoders.cpp. A type without a row is refused by name.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/json_value.h"
#include "text/tokenizer/stages/character_map.h"
#include "text/tokenizer/stages/text.h"

namespace thaw::detail::tokenizing {

using Normalizer = std::function<void(Text&)>;
using PreTokenizer = std::function<void(Words&)>;

/// Tokens on their way back to text.
struct Decoding {
  std::vector<std::string> tokens;
  /// Leaves bytes that are no character as they are, since the next token may complete them.
  bool is_partial = false;
};
using Decoder = std::function<void(Decoding&)>;

Normalizer read_normalizer(const JsonValue& stage, CharacterMap::Rule rule);
PreTokenizer read_pre_tokenizer(const JsonValue& stage);
Decoder read_decoder(const JsonValue& stage);

/// The settings that Metaspace has as a pre-tokenizer and as a decoder.
struct MetaspaceSettings {
  enum class Prepend { always, first, never };

  explicit MetaspaceSettings(const JsonValue& stage);

  std::string mark;  ///< One character, which stands for a space.
  Prepend prepend = Prepend::always;
};

/// The stages of a Sequence, which has them under `key`, or else `stage` alone. Null has none.
std::vector<JsonValue> flatten_stages(const JsonValue& stage, const std::string& key);

/// Makes a stage by the row of `table` for its type.
template <class Stage>
Stage make_stage(const JsonValue& stage,
                 const std::map<std::string, Stage (*)(const JsonValue&)>& table) {
  const std::string type = stage["type"].short_text();
  const auto row = table.find(type);
  if (row == table.end()) stage["type"].refuse_unsupported(type);
  return row->second(stage);
}

}  // namespace thaw::detail::tokenizing
