#include "adapt/pattern.h"

#define ONIG_ESCAPE_REGEX_T_COLLISION
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include "core/messages.h"
#include "core/regex.h"

namespace thaw::detail::lora {

Pattern::Pattern(std::string_view caller, std::string_view text, std::string_view source)
    : caller_(caller), description_(concat("the pattern ", quote(text), " of ", source)) {
  auto [regex, problem] = compile_regex(text, RegexSyntax::python);
  if (!regex) refuse(problem);
  compiled_ = std::move(regex);
}

bool Pattern::matches(std::string_view subject) const {
  const auto* begin = reinterpret_cast<const OnigUChar*>(subject.data());
  const int code =
      onig_match(static_cast<OnigRegex>(compiled_.get()), begin, begin + subject.size(), begin,
                 nullptr, ONIG_OPTION_MATCH_WHOLE_STRING);
  if (code < ONIG_MISMATCH) refuse(regex_problem(code));
  return code >= 0;
}

void Pattern::refuse(const std::string& problem) const {
  fail(caller_, description_, " cannot be used: ", problem, ".");
}

}  // namespace thaw::detail::lora
