#include "adapt/pattern.h"

#include <array>
#include <mutex>

#define ONIG_ESCAPE_REGEX_T_COLLISION
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include "core/messages.h"

namespace thaw::detail::lora {
namespace {

const OnigUChar* pattern_bytes(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

}  // namespace

Pattern::Pattern(std::string_view caller, std::string_view text, std::string_view source)
    : caller_(caller), description_(concat("the pattern ", quote(text), " of ", source)) {
  static std::mutex mutex;  // Compiling fills Oniguruma's global tables.
  const std::scoped_lock lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex regex = nullptr;
  OnigErrorInfo detail{};
  const int code = onig_new(&regex, pattern_bytes(text), pattern_bytes(text) + text.size(),
                            ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_PYTHON, &detail);
  if (code != ONIG_NORMAL) refuse(code, &detail);
  compiled_.reset(regex, onig_free);
}

bool Pattern::matches(std::string_view subject) const {
  const OnigUChar* begin = pattern_bytes(subject);
  const int code =
      onig_match(static_cast<OnigRegex>(compiled_.get()), begin, begin + subject.size(), begin,
                 nullptr, ONIG_OPTION_MATCH_WHOLE_STRING);
  if (code < ONIG_MISMATCH) refuse(code, nullptr);
  return code >= 0;
}

void Pattern::refuse(int code, void* detail) const {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> reason{};
  onig_error_code_to_str(reason.data(), code, detail);
  fail(caller_, description_,
       " cannot be used: ", printable(reinterpret_cast<const char*>(reason.data())), ".");
}

}  // namespace thaw::detail::lora
