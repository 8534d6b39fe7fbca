#include "text/tokenizer/model_proto.h"

#include <bit>
#include <cstdint>
#include <cstring>

namespace thaw::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

enum WireType : unsigned { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

// Field numbers of sentencepiece_model.proto.
constexpr unsigned model_pieces = 1, model_trainer = 2, model_normalizer = 3;
constexpr unsigned piece_text = 1, piece_score = 2, piece_kind = 3;
constexpr unsigned trainer_model_type = 3, trainer_byte_fallback = 35, unigram_type = 1;
constexpr unsigned normalizer_character_map = 2;
constexpr unsigned normalizer_space_flags[] = {3, 4, 5};

constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void put_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7U) out += static_cast<char>(value | 0x80U);
  out += static_cast<char>(value);
}

void put_sized(std::string& out, unsigned field, std::string_view bytes) {
  put_varint(out, field << 3U | sized);
  put_varint(out, bytes.size());
  out += bytes;
}

bool take_varint(std::string_view& in, uint64_t& value) {
  value = 0;
  for (unsigned shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(in.front());
    in.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/// Calls visit(field, number, bytes) for each field. False if the message is malformed.
template <class Visit>
bool visit_fields(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    uint64_t key = 0;
    uint64_t number = 0;
    uint64_t size = 0;
    if (!take_varint(message, key)) return false;
    const uint64_t type = key & 7U;
    if (type == varint || type == sized) {
      if (!take_varint(message, type == varint ? number : size)) return false;
    } else if (type == fixed32 || type == fixed64) {
      size = type == fixed32 ? 4 : 8;
    } else {
      return false;
    }
    if (size > message.size()) return false;
    visit(key >> 3U, number, message.substr(0, size));
    message.remove_prefix(size);
  }
  return true;
}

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
  std::string model;
  for (const ModelPiece& piece : pieces) {
    std::string fields;
    put_sized(fields, piece_text, piece.text);
    put_varint(fields, piece_score << 3U | fixed32);
    fields.append(reinterpret_cast<const char*>(&piece.score), sizeof piece.score);
    put_varint(fields, piece_kind << 3U | varint);
    put_varint(fields, static_cast<uint64_t>(piece.kind));
    put_sized(model, model_pieces, fields);
  }
  std::string normalizer;
  put_sized(normalizer, normalizer_character_map, character_map);
  for (const unsigned flag : normalizer_space_flags) {
    if (spaces == Spaces::merged) break;
    put_varint(normalizer, flag << 3U | varint);
    put_varint(normalizer, 0);
  }
  put_sized(model, model_normalizer, normalizer);
  return model;
}

std::optional<ModelSettings> read_model_settings(std::string_view bytes) {
  ModelSettings settings;
  const auto read_trainer = [&](uint64_t field, uint64_t number, std::string_view) {
    if (field == trainer_model_type) settings.is_unigram = number == unigram_type;
    if (field == trainer_byte_fallback) settings.byte_fallback = number != 0;
  };
  const auto read_normalizer = [&](uint64_t field, uint64_t, std::string_view value) {
    if (field == normalizer_character_map) settings.character_map = value;
  };
  bool parts_are_whole = true;
  const bool is_whole = visit_fields(bytes, [&](uint64_t field, uint64_t, std::string_view part) {
    if (field == model_trainer) parts_are_whole &= visit_fields(part, read_trainer);
    if (field == model_normalizer) parts_are_whole &= visit_fields(part, read_normalizer);
  });
  if (!is_whole || !parts_are_whole || !stays_in_bounds(settings.character_map)) return {};
  return settings;
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  uint32_t bits = 0;
  unsigned count = 0;
  for (const char byte : bytes) {
    bits = bits << 8U | static_cast<unsigned char>(byte);
    for (count += 8; count >= 6; count -= 6) text += base64_digits[bits >> (count - 6) & 63U];
  }
  if (count > 0) text += base64_digits[bits << (6 - count) & 63U];
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::optional<std::string> from_base64(std::string_view text) {
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  uint32_t bits = 0;
  unsigned count = 0;
  for (const char digit : text) {
    const size_t value = base64_digits.find(digit);
    if (value == std::string_view::npos) return {};
    bits = bits << 6U | static_cast<uint32_t>(value);
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes += static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

}  // namespace thaw::detail
