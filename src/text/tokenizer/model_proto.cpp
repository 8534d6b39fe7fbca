#include "text/tokenizer/model_proto.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include <absl/strings/escaping.h>
#include <model.pb.h>

namespace thaw::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

/// A character map is the size of a double-array trie, the trie, and the replacements that its
/// leaves point at. SentencePiece follows those offsets unchecked.
bool stays_in_bounds(std::string_view map) {
  const auto word = [&](size_t index) {
    uint32_t value = 0;
    std::memcpy(&value, map.data() + 4 * index, 4);
    return value;
  };
  if (map.empty()) return true;
  if (map.size() <= 4 || word(0) == 0 || word(0) % 4 != 0 || word(0) >= map.size() - 4 ||
      map.back() != '\0') {
    return false;
  }
  const size_t units = word(0) / 4;
  const size_t replacements = map.size() - 4 - word(0);
  constexpr uint32_t is_value = 1U << 31U, has_leaf = 1U << 8U, is_far = 1U << 9U;
  for (size_t index = 0; index < units; ++index) {
    const uint32_t unit = word(1 + index);
    if (index > 0 && (unit & is_value) != 0) continue;
    const size_t children = index ^ ((unit >> 10U) << ((unit & is_far) != 0 ? 8U : 0U));
    if ((children | 0xFFU) >= units) return false;
    if ((unit & has_leaf) != 0 && (word(1 + children) & ~is_value) >= replacements) return false;
  }
  return true;
}

}  // namespace

std::string write_model_proto(const std::vector<ModelPiece>& pieces, std::string_view character_map,
                              Spaces spaces) {
  proto::Model model;
  for (const ModelPiece& piece : pieces) {
    auto& entry = *model.add_pieces();
    entry.set_text(piece.text);
    entry.set_score(piece.score);
    entry.set_kind(static_cast<int>(piece.kind));
  }
  auto& normalizer = *model.mutable_normalizer();
  normalizer.set_character_map(std::string(character_map));
  if (spaces == Spaces::kept) {
    normalizer.set_add_dummy_prefix(false);
    normalizer.set_remove_extra_whitespaces(false);
    normalizer.set_escape_whitespaces(false);
  }
  return model.SerializeAsString();
}

std::optional<ModelSettings> read_model_settings(std::string_view bytes) {
  proto::Model model;
  if (!model.ParseFromString(std::string(bytes))) return {};
  const std::string& map = model.normalizer().character_map();
  if (!stays_in_bounds(map)) return {};
  return ModelSettings{model.trainer().model_type() == 1, model.trainer().byte_fallback(), map};
}

std::string to_base64(const std::string& bytes) { return absl::Base64Escape(bytes); }

std::optional<std::string> from_base64(const std::string& text) {
  std::string bytes;
  return absl::Base64Unescape(text, &bytes) ? std::optional(bytes) : std::nullopt;
}

}  // namespace thaw::detail
