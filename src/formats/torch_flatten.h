// From the object that torch.save was given to tensors under dotted names.
#pragma once

#include <optional>
#include <string>

#include <thaw/core/state_dict.h>

#include "formats/pickle.h"
#include "formats/torch_tensors.h"

namespace thaw::detail {

/// `key` is that of ReadOptions. What lies outside it gives metadata, but no tensors and no errors
/// about its kind.
StateDict flatten_checkpoint(const Source& source, const Pickle& pickle,
                             const StorageTable& storages, const std::optional<std::string>& key);

}  // namespace thaw::detail
