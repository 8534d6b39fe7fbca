// From the bytes of one file to tensors on the CPU. Bad bytes are always an Error.
#pragma once

#include <optional>
#include <string>

#include <thaw/core/state_dict.h>

#include "formats/source.h"

namespace thaw::detail {

enum class FileKind { safetensors, torch_save, json };

/// Goes by content. Any other file is an Error that says what it is, where that can be told.
THAW_API FileKind identify(const Source& source);

inline constexpr std::string_view metadata_key = "__metadata__";
/// In the metadata of a safetensors file: JSON from each name that is not stored to one that is.
inline constexpr std::string_view aliases_key = "thaw.aliases";
/// The same: a JSON list of files beside it, whose tensors read_state_dict takes for its own.
inline constexpr std::string_view continued_key = "thaw.continued_in";

THAW_API StateDict parse_safetensors(const Source& source);

/// The zip or the legacy form, or the weights of a torch.export file. `key` is that of ReadOptions.
THAW_API StateDict parse_torch_save(const Source& source, const std::optional<std::string>& key);

}  // namespace thaw::detail
