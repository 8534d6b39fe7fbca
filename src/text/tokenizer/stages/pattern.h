// What a stage looks for: a string, or a regular expression in Oniguruma's syntax.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/json_value.h"
#include "text/tokenizer/stages/text.h"

struct re_pattern_buffer;

namespace thaw::detail::tokenizing {

class Pattern {
 public:
  /// From {"String": ...} or {"Regex": ...}.
  static Pattern read(const JsonValue& pattern);
  /// `place` names the expression if it is not valid.
  static Pattern regex(std::string_view expression, std::string_view place);
  static Pattern literal(std::string text);

  bool is_regex() const { return regex_ != nullptr; }
  /// Replaces `matches` with those in `text`, which a regular expression needs to be valid UTF-8.
  void find_all(std::string_view text, std::vector<ByteRange>& matches) const;

 private:
  void search_all(std::string_view text, std::vector<ByteRange>& matches) const;

  std::string source_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

/// The Replace stage of normalizers and decoders.
class Replacement {
 public:
  explicit Replacement(const JsonValue& stage);

  bool is_regex() const { return pattern_.is_regex(); }
  void operator()(Text& text) const;

 private:
  Pattern pattern_;
  std::string content_;
};

}  // namespace thaw::detail::tokenizing
