#include <algorithm>
#include <set>

#include <thaw/core/selector.h>

#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"

namespace thaw {
namespace {

using detail::fail;
using detail::quote;

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Wildcard matching, of letters in a segment or of segments in a path. Going back only to the
/// latest wildcard is enough, and keeps the time polynomial.
template <class Pattern, class Items, class IsWildcard, class Accepts>
bool match_wildcards(const Pattern& pattern, const Items& items, bool allow_more_items,
                     IsWildcard is_wildcard, Accepts accepts) {
  size_t p = 0;
  size_t after_wildcard = 0;  // Zero until there has been one.
  size_t swallowed = 0;
  for (size_t i = 0; i < items.size();) {
    if (p == pattern.size() && allow_more_items) return true;
    if (p < pattern.size() && is_wildcard(pattern[p])) {
      after_wildcard = ++p;
      swallowed = i;
    } else if (p < pattern.size() && accepts(pattern[p], items[i])) {
      ++p;
      ++i;
    } else if (after_wildcard != 0) {
      p = after_wildcard;
      i = ++swallowed;
    } else {
      return false;
    }
  }
  return std::all_of(pattern.begin() + static_cast<std::ptrdiff_t>(p), pattern.end(), is_wildcard);
}

bool match_segment(std::string_view pattern, std::string_view segment) {
  return match_wildcards(pattern, segment, false, [](char c) { return c == '*'; }, std::equal_to());
}

/// The paths and every module above them, since any of those is a name the user may have meant.
std::vector<std::string> with_ancestors(const std::vector<std::string>& paths) {
  std::set<std::string_view> seen;
  std::vector<std::string> result;
  for (const auto& full : paths) {
    for (std::string_view path = full; !path.empty() && seen.insert(path).second;
         path = detail::parent_path(path)) {
      result.emplace_back(path);
    }
  }
  std::ranges::stable_sort(result, {}, [](const auto& p) { return std::ranges::count(p, '.'); });
  return result;
}

}  // namespace

Selector::Selector(std::string_view text) : text_(trim(text)) {
  if (text_.empty()) terms_.emplace_back();
  for (std::string_view piece : detail::split(text_, ',')) {
    Term& term = terms_.emplace_back();
    piece = trim(piece);
    term.excludes = piece.starts_with('!');
    term.text = trim(piece.substr(term.excludes ? 1 : 0));
    if (term.text.empty()) fail("Selector", quote(text_), " has an empty term.");
    for (const auto segment : detail::split(term.text)) {
      if (segment.empty()) fail("Selector", quote(term.text), " has an empty segment.");
      if (segment != "**" && segment.find("**") != std::string_view::npos) {
        fail("Selector", "in ", quote(term.text), ", ** must be a whole segment.");
      }
      term.segments.emplace_back(segment);
    }
  }
}

bool Selector::Term::names(std::string_view path, Reach reach) const {
  return match_wildcards(
      segments, detail::split(path), excludes || reach == Reach::covers,
      [](const auto& segment) { return segment == "**"; }, match_segment);
}

bool Selector::selects(std::string_view path, Reach reach) const {
  bool included = std::ranges::all_of(terms_, &Term::excludes);
  for (const auto& term : terms_) {
    if (!term.names(path, reach)) continue;
    if (term.excludes) return false;
    included = true;
  }
  return included;
}

bool Selector::matches(std::string_view path) const { return selects(path, Reach::matches); }

bool Selector::covers(std::string_view path) const { return selects(path, Reach::covers); }

std::vector<size_t> detail::Selection::among(std::string_view caller,
                                             const std::vector<std::string>& paths,
                                             const Selector& selector, Reach reach,
                                             std::string_view noun) {
  for (const auto& term : selector.terms_) {
    if (std::ranges::none_of(paths, [&](const auto& path) { return term.names(path, reach); })) {
      fail(caller, "no ", noun, " matches ", quote(term.text), ".",
           detail::suggest(term.text, with_ancestors(paths)));
    }
  }
  std::vector<size_t> selected;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (selector.selects(paths[i], reach)) selected.push_back(i);
  }
  if (selected.empty()) {
    fail(caller, quote(selector.text()), " excludes every ", noun, " that it names.");
  }
  return selected;
}

}  // namespace thaw
