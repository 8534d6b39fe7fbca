// Compiling a regular expression with Oniguruma, which only one thread may do at a time.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::detail {

enum class RegexSyntax { oniguruma, python };

struct CompiledRegex {
  /// An OnigRegex for UTF-8, which threads may share. Null if there is a `problem`.
  std::shared_ptr<void> regex;
  std::string problem;
};

THAW_API CompiledRegex compile_regex(std::string_view expression, RegexSyntax syntax);

/// For an error code of a search.
THAW_API std::string regex_problem(int code);

}  // namespace thaw::detail
