#include "core/regex.h"

#include <array>
#include <mutex>

#define ONIG_ESCAPE_REGEX_T_COLLISION
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

std::string describe_regex_error(int code, OnigErrorInfo* info) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), code, info);
  return printable(reinterpret_cast<const char*>(message.data()));
}

}  // namespace

CompiledRegex compile_regex(std::string_view expression, RegexSyntax syntax) {
  static std::mutex mutex;  // Compiling fills Oniguruma's global tables.
  const std::scoped_lock lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  const auto* begin = reinterpret_cast<const OnigUChar*>(expression.data());
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const int code =
      onig_new(&regex, begin, begin + expression.size(), ONIG_OPTION_NONE, encoding,
               syntax == RegexSyntax::python ? ONIG_SYNTAX_PYTHON : ONIG_SYNTAX_ONIGURUMA, &info);
  if (code != ONIG_NORMAL) return {.problem = describe_regex_error(code, &info)};
  return {std::shared_ptr<void>(regex, onig_free)};
}

std::string regex_problem(int code) { return describe_regex_error(code, nullptr); }

}  // namespace thaw::detail
