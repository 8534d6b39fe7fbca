// From a file's bytes to UTF-8, by ICU: it has the named encodings, but is too large for
// thaw::thaw.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace finetune {

/// Whether ICU has an encoding of this name.
bool is_encoding(const std::string& name);

/// Without a name it is UTF-8, or UTF-16 or UTF-32 if ICU finds it to be. The result has no
/// byte-order mark and ends its lines with "\n". Bytes that are not text are a BadLine.
std::string decode_text(std::string_view bytes, const std::string& encoding);

/// The same for bytes that come in pieces.
class TextDecoder {
 public:
  /// It only looks at `first_bytes`, which are to be decoded like the others.
  TextDecoder(std::string_view first_bytes, const std::string& encoding);
  ~TextDecoder();

  /// Appends to `text`, which after a BadLine has all that came before the fault.
  void decode(std::string_view bytes, bool are_last, std::string& text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace finetune
