// Writing safetensors files. read_state_dict (thaw/formats/read.h) reads them.
//
// Threads may write to different paths at once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include <thaw/core/api.h>
#include <thaw/core/selector.h>
#include <thaw/core/state_dict.h>

namespace thaw {

struct WriteOptions {
  /// Above this many bytes of tensors, "model.safetensors" is written as shards such as
  /// "model-00001-of-00003.safetensors", with "model.safetensors.index.json". A larger tensor gets
  /// a shard of its own. 0 means one file.
  int64_t max_shard_bytes = 0;
  /// The strings and numbers of a torch.save file to pass on, such as "epoch, hyper_parameters.lr".
  /// By default none are: they can hold their author's paths and keys.
  std::optional<Selector> include_values;
};

/// Writes tensors of any device and any strides, with their metadata, creating missing folders.
///
/// The write is atomic and synced: whenever it stops, `path` reads as all the old weights or all
/// the new ones. Permissions and links stay, and so does any shard that another index names. A
/// tensor with several names is stored once, under the first; read_state_dict restores the others.
THAW_API void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                                const WriteOptions& options = {});

}  // namespace thaw
