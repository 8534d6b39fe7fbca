#include "core/messages.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace thaw {

Error::Error(std::string_view caller, std::string_view cause, std::string_view advice)
    : std::runtime_error(detail::printable(
          detail::concat("thaw::", caller, ": ", cause, advice.empty() ? "" : " ", advice), "\n")),
      cause_begin_(detail::concat("thaw::", caller, ": ").size()),
      cause_size_(detail::printable(cause, "\n").size()) {}

namespace detail {
namespace {

constexpr size_t longest_name = 200;

/// Levenshtein distance, ignoring the case of letters.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto fold = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t substitution = diagonal + (fold(letter) == fold(b[j]) ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({substitution, row[j] + 1, diagonal + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string quote(std::string_view text) {
  size_t length = std::min(text.size(), longest_name);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
  return '"' + printable(text.substr(0, length)) + (length < text.size() ? "...\"" : "\"");
}

std::string quote_list(const std::vector<std::string>& names, size_t limit) {
  if (names.empty()) return "none";
  std::string result;
  for (size_t i = 0; i < std::min(names.size(), limit); ++i) {
    result += (i == 0 ? "" : ", ") + quote(names[i]);
  }
  return names.size() > limit ? concat(result, " and ", names.size() - limit, " more") : result;
}

std::string suggest(std::string_view name, const std::vector<std::string>& candidates) {
  if (candidates.empty()) return "";
  name = name.substr(0, longest_name);
  const std::string as_suffix = concat('.', name);
  size_t best = std::max<size_t>(2, name.size() / 3);
  std::vector<std::string> nearest;
  for (const auto& candidate : candidates) {
    if (candidate.empty() || candidate.size() > longest_name) continue;
    // Leaving out the leading modules is as common a slip as a typo.
    const size_t distance = candidate.ends_with(as_suffix) ? 1 : edit_distance(name, candidate);
    if (distance < best) {
      best = distance;
      nearest.clear();
    }
    if (distance == best && nearest.size() < 3) nearest.push_back(candidate);
  }
  if (nearest.empty()) return " The names are " + quote_list(candidates) + ".";
  std::string result = " Did you mean " + quote(nearest[0]);
  for (size_t i = 1; i < nearest.size(); ++i) result += " or " + quote(nearest[i]);
  return result + "?";
}

}  // namespace detail
}  // namespace thaw
