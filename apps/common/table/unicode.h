// The few operations on UTF-8 text that the readers need.
#pragma once

#include <string>
#include <string_view>

#include "core/messages.h"

namespace finetune {

using thaw::detail::quote;

/// Without the white space at either end, no-break spaces and stray byte-order marks included.
std::string_view trim(std::string_view text);

/// Unicode's NFC, so that an accented letter has one spelling.
std::string compose_accents(std::string_view text);

/// The same for all spellings that differ only in invisible characters and in white space.
std::string visible_form(std::string_view text);

/// The same for all spellings that differ only in letter case.
std::string fold_case(std::string_view text);

/// What is left of a name when case, spaces, hyphens and underscores do not count.
std::string fold_name(std::string_view name);
bool is_same_name(std::string_view first, std::string_view second);

/// Without a final full stop, and with plain letters for full-width and other variant ones.
std::string loose_form(std::string_view text);

}  // namespace finetune
