// Saving a model that came from torch.export, with its graph.
#pragma once

#include <filesystem>

#include <thaw/core/api.h>
#include <thaw/core/state_dict.h>

namespace thaw {

/// Writes the .pt2 file `from` to `to`, with `weights` in place of its tensors of those names:
///
///     thaw::copy_exported("model.pt2", "trained.pt2", thaw::state_dict(model));
///
/// Each keeps the file's dtype and its ties. Its number of rows may be another, as in a loaded
/// model. `to` is whole or as it was, and may be `from`.
THAW_API void copy_exported(const std::filesystem::path& from, const std::filesystem::path& to,
                            const StateDict& weights);

}  // namespace thaw
