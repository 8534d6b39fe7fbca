// The bytes of safetensors files, wherever they go.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <thaw/core/state_dict.h>

#include "formats/dtypes.h"

namespace thaw::detail {

inline constexpr std::string_view writing = "write_safetensors";

struct StoredTensor {
  std::string name;
  at::Tensor tensor;
  const DtypeNames* dtype;
  std::vector<std::string> aliases;

  int64_t bytes() const { return tensor.numel() * tensor.element_size(); }
};

/// What one file holds, in its order.
using Shard = std::vector<StoredTensor>;

/// At least one, and only one if `max_bytes` is 0. A tensor that the format cannot hold is an
/// error.
std::vector<Shard> plan_shards(const StateDict& tensors, int64_t max_bytes);

/// Passes the file to `write` in pieces. Metadata that is withheld is left out.
void serialize_shard(const Shard& shard, const StateDict::Metadata& metadata,
                     c10::function_ref<void(std::string_view)> write);

}  // namespace thaw::detail
