// The one grammar that names modules and parameters everywhere in thaw.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>

namespace thaw {

namespace detail {
class Selection;
}

/// Dotted paths with wildcards:
///
///     "encoder.layer.3"    one path; "" is the root
///     "encoder.layer.*"    * matches any text within one segment
///     "**.LayerNorm"       ** matches any number of segments, or none
///     "pooler, head"       commas join terms
///     "*, !head"           ! excludes a path and all under it, wherever the term stands
///     "!head"              exclusions alone start from everything
///
/// Selecting modules picks those that a term matches. Selecting parameters also picks everything
/// under a module that a term matches.
class THAW_API Selector {
 public:
  /// Malformed text, such as an empty segment, is an error.
  Selector(std::string_view text);
  Selector(const std::string& text) : Selector(std::string_view(text)) {}
  Selector(const char* text) : Selector(std::string_view(text)) {}

  const std::string& text() const { return text_; }

  /// Whether `path` itself is selected, as a module would be.
  bool matches(std::string_view path) const;
  /// Whether `path` or a module above it is selected, as a parameter would be.
  bool covers(std::string_view path) const;

  bool operator==(const Selector& other) const { return text_ == other.text_; }

 private:
  friend class detail::Selection;

  enum class Reach { matches, covers };

  struct Term {
    std::string text;
    std::vector<std::string> segments;
    bool excludes = false;

    bool names(std::string_view path, Reach reach) const;
  };

  bool selects(std::string_view path, Reach reach) const;

  std::string text_;
  std::vector<Term> terms_;
};

}  // namespace thaw
