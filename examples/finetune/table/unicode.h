// From a file's bytes to clean UTF-8, and the few operations on text that the readers need.
#pragma once

#include <string>
#include <string_view>

namespace finetune {

/// Decodes UTF-8, UTF-16 or UTF-32. The result has no byte-order mark and ends its lines with "\n".
/// Bytes that are not text are a BadLine.
std::string decode_text(std::string_view bytes);

/// Without the white space at either end, no-break spaces and stray byte-order marks included.
std::string_view trim(std::string_view text);

/// Unicode's NFC, so that an accented letter has one spelling.
std::string compose_accents(std::string_view text);

/// The same for all spellings that differ only in letter case.
std::string fold_case(std::string_view text);

/// What is left of a name when case, spaces, hyphens and underscores do not count.
std::string fold_name(std::string_view name);

/// Quoted for a message: shortened, and with nothing that a terminal would act on.
std::string in_quotes(std::string_view text);

}  // namespace finetune
