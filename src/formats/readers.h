// The readers that users have registered.
#pragma once

#include <optional>
#include <string_view>

#include <thaw/formats/read.h>

namespace thaw::detail {

inline constexpr std::string_view safetensors_format = "safetensors";
inline constexpr std::string_view torch_format = "torch";

/// The reader that `format` names or, if that is empty, one that recognises `head`. Empty if
/// thaw's own readers should be used. An unknown name is an error.
std::optional<StateDictReader> find_reader(std::string_view format, std::string_view head);

}  // namespace thaw::detail
