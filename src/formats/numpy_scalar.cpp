#include "formats/numpy_scalar.h"

#include <algorithm>

#include <c10/util/Half.h>

namespace thaw::detail {
namespace {

/// Protocol 2 has no bytes, and spells them as text with a character for each.
std::string pickled_bytes(const PyValue& value) {
  constexpr size_t longest = 16;
  if (value.kind != PyValue::Kind::call) return std::string(value.text.substr(0, longest));
  if (value.global_name() != "_codecs.encode" || value.arguments->items.empty()) return "";
  const std::string_view text = value.arguments->items[0]->text.substr(0, 2 * longest);
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool has_two = (text[at] & 0x80) != 0 && at + 1 < text.size();
    bytes += has_two ? static_cast<char>((text[at] & 3) << 6 | (text[at + 1] & 0x3F)) : text[at];
    at += has_two ? 1 : 0;
  }
  return bytes;
}

}  // namespace

std::optional<PyValue> from_numpy_scalar(const PyValue& value) {
  using Kind = PyValue::Kind;
  if (value.kind != Kind::call || value.arguments->items.size() != 2) return std::nullopt;
  const std::string maker = value.global_name();
  const PyValue& dtype = *value.arguments->items[0];
  if (!maker.starts_with("numpy.") || !maker.ends_with(".multiarray.scalar") ||
      dtype.kind != Kind::call || dtype.arguments->items.empty()) {
    return std::nullopt;
  }
  const std::string_view code = dtype.arguments->items[0]->text;  // A kind and a size, as in "f8".
  std::string bytes = pickled_bytes(*value.arguments->items[1]);
  if (code.size() != 2 || bytes.empty() || bytes.size() > 8 || code[1] - '0' != std::ssize(bytes)) {
    return std::nullopt;
  }
  if (dtype.state && dtype.state->items.size() > 1 && dtype.state->items[1]->is_string(">")) {
    std::ranges::reverse(bytes);
  }
  int64_t bits = code[0] == 'i' && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&bits, bytes.data(), bytes.size());

  const auto real = [](double number) { return PyValue{.kind = Kind::real, .real = number}; };
  if (code == "f8") return real(std::bit_cast<double>(bits));
  if (code == "f4") return real(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  if (code == "f2") return real(c10::Half(static_cast<uint16_t>(bits), c10::Half::from_bits()));
  if (code == "b1") return PyValue{.kind = Kind::boolean, .integer = bits};
  if (code[0] == 'i' || (code[0] == 'u' && bits >= 0)) {
    return PyValue{.kind = Kind::integer, .integer = bits};
  }
  return std::nullopt;
}

}  // namespace thaw::detail
