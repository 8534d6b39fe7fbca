#include <algorithm>
#include <numeric>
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

namespace detail {

Selection::Selection(std::vector<std::string> paths, std::string_view noun)
    : paths_(std::move(paths)), noun_(noun), alphabetical_(paths_.size()) {
  std::iota(alphabetical_.begin(), alphabetical_.end(), size_t{0});
  std::ranges::sort(alphabetical_, {}, [&](size_t i) -> const std::string& { return paths_[i]; });
}

Selection::Positions Selection::named_by(const Selector::Term& term, Reach reach) const {
  const size_t wildcard = term.text.find('*');
  const std::string stem(
      wildcard == std::string::npos ? term.text : parent_path(term.text.substr(0, wildcard)));
  const auto first_from = [&](const std::string& path) {
    return std::ranges::lower_bound(alphabetical_, path, {},
                                    [&](size_t i) -> const std::string& { return paths_[i]; });
  };
  Positions named;
  const auto search = [&](auto first, auto last) {
    std::copy_if(first, last, std::back_inserter(named),
                 [&](size_t i) { return term.names(paths_[i], reach); });
  };
  if (stem.empty()) {
    search(alphabetical_.begin(), alphabetical_.end());
    return named;
  }
  search(first_from(stem), first_from(stem + '\0'));
  if (wildcard != std::string::npos || term.excludes || reach == Reach::covers) {
    search(first_from(stem + '.'), first_from(stem + '/'));  // The character after the dot.
  }
  return named;
}

std::vector<Selection::Positions> Selection::by_term(const Selector& selector, Reach reach) const {
  std::vector<Positions> named;
  for (const auto& term : selector.terms_) {
    if (!term.excludes) named.push_back(named_by(term, reach));
  }
  if (named.empty()) named.push_back(alphabetical_);
  return named;
}

Selection::Positions Selection::select(std::string_view caller, const Selector& selector,
                                       Reach reach) const {
  std::set<size_t> excluded;
  Positions selected;
  for (const auto& term : selector.terms_) {
    const Positions named = named_by(term, reach);
    if (named.empty()) {
      fail(caller, "no ", noun_, " matches ", quote(term.text), ".",
           suggest(term.text, with_ancestors(paths_)));
    }
    if (term.excludes) {
      excluded.insert(named.begin(), named.end());
    } else {
      selected.insert(selected.end(), named.begin(), named.end());
    }
  }
  if (selected.empty()) selected = alphabetical_;
  std::erase_if(selected, [&](size_t i) { return excluded.contains(i); });
  std::ranges::sort(selected);
  selected.erase(std::unique(selected.begin(), selected.end()), selected.end());
  if (selected.empty()) {
    fail(caller, quote(selector.text()), " excludes every ", noun_, " that it names.");
  }
  return selected;
}

}  // namespace detail
}  // namespace thaw
