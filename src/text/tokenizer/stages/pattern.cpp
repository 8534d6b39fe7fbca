#include "text/tokenizer/stages/pattern.h"

#include <new>

#define ONIG_ESCAPE_REGEX_T_COLLISION
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include "core/regex.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

constexpr size_t max_expression_bytes = 100'000;

/// How often a match at one place may go back: Oniguruma's own limit, and more for a long text.
/// That stops a pattern that takes exponential time.
size_t retry_limit(std::string_view text) { return 10'000'000 + 100 * text.size(); }

const OnigUChar* onig_bytes(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

}  // namespace

Pattern Pattern::read(const JsonValue& pattern) {
  if (const JsonValue expression = pattern["Regex"]) {
    return regex(*expression.text(), expression.place());
  }
  if (!pattern["String"]) pattern.refuse("a String or a Regex");
  return literal(pattern["String"].short_text());
}

Pattern Pattern::regex(std::string_view expression, std::string_view place) {
  if (expression.size() > max_expression_bytes) {
    fail(load_tokenizer_caller, place, " has ", expression.size(), " bytes; the limit is ",
         max_expression_bytes, ".");
  }
  auto [compiled, problem] = compile_regex(expression, RegexSyntax::oniguruma);
  if (!compiled) fail(load_tokenizer_caller, place, " is not a regular expression: ", problem, ".");
  Pattern pattern;
  pattern.source_ = expression;
  pattern.regex_ = std::static_pointer_cast<OnigRegexType>(compiled);
  return pattern;
}

Pattern Pattern::literal(std::string text) {
  if (text.empty()) return regex(text, "the empty pattern");
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

void Pattern::find_all(std::string_view text, std::vector<ByteRange>& matches) const {
  matches.clear();
  if (text.empty()) return;
  if (is_regex()) return search_all(text, matches);
  for (size_t at = text.find(source_); at != text.npos; at = text.find(source_, at)) {
    matches.push_back({at, at + source_.size()});
    at += source_.size();
  }
}

void Pattern::search_all(std::string_view text, std::vector<ByteRange>& matches) const {
  const auto free_region = [](OnigRegion* region) { onig_region_free(region, 1); };
  const std::unique_ptr<OnigRegion, decltype(free_region)> region(onig_region_new());
  const std::unique_ptr<OnigMatchParam, decltype(&onig_free_match_param)> limits(
      onig_new_match_param(), onig_free_match_param);
  if (!region || !limits) throw std::bad_alloc();
  onig_set_retry_limit_in_match_of_match_param(limits.get(), retry_limit(text));
  // Real patterns such as \s+$ take quadratic time on a run of spaces.
  onig_set_retry_limit_in_search_of_match_param(limits.get(), 100 * retry_limit(text));

  const OnigUChar* begin = onig_bytes(text);
  const OnigUChar* end = begin + text.size();
  for (size_t at = 0; at <= text.size();) {
    const int code = onig_search_with_param(regex_.get(), begin, end, begin + at, end, region.get(),
                                            ONIG_OPTION_NONE, limits.get());
    if (code == ONIG_MISMATCH) return;
    if (code < 0) {
      fail(encode_caller, "the tokenizer's pattern ", quote(source_),
           " gave up on a text: ", regex_problem(code), ".");
    }
    const ByteRange match{static_cast<size_t>(region->beg[0]), static_cast<size_t>(region->end[0])};
    // As \K in a look-behind or an escaped byte can.
    if (match.begin < at || match.end < match.begin || !starts_character(text, match.begin) ||
        !starts_character(text, match.end)) {
      fail(encode_caller, "the tokenizer's pattern ", quote(source_),
           " matches a part of a character, or one character twice.");
    }
    // No empty match counts right after another match.
    if (match.size() > 0 || matches.empty() || matches.back().end != match.end) {
      matches.push_back(match);
    }
    at = match.end;
    if (match.size() == 0) at += at < text.size() ? character_length(text, at) : 1;
  }
}

Replacement::Replacement(const JsonValue& stage)
    : pattern_(Pattern::read(stage["pattern"])), content_(stage["content"].short_text()) {}

void Replacement::operator()(Text& text) const {
  std::vector<ByteRange> matches;
  pattern_.find_all(text.bytes, matches);
  if (matches.empty()) return;
  Text result;
  size_t done = 0;
  for (const ByteRange match : matches) {
    result.copy(text, {done, match.begin});
    result.put(content_, text, std::max<size_t>(match.end, 1) - 1);
    done = match.end;
  }
  result.copy(text, {done, text.size()});
  text = std::move(result);
}

}  // namespace thaw::detail::tokenizing
