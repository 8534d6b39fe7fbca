// Turning the names of saved weights into the names of a model's tensors.
#pragma once

#include <string_view>

#include <thaw/weights/load.h>

namespace thaw::detail {

inline constexpr std::string_view loading = "load_state_dict";

/// Applies `prefix`, `renames` and `adapt_names`. `targets` are the model's tensors.
StateDict translate_names(const StateDict& weights, const StateDict& targets,
                          const LoadOptions& options);

/// A buffer that only some versions of PyTorch and transformers save.
bool is_optional_buffer(std::string_view name);

/// For weights of which no name matches: a sentence on the option that would help.
/// Empty if none is found.
std::string advise_on_names(const StateDict& weights, const StateDict& targets);

}  // namespace thaw::detail
