// Sparse tensors as the dense ones that they are made of, which is how files hold them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/state_dict.h>

#include "formats/source.h"

namespace thaw::detail {

struct SparseParts {
  std::string layout;               ///< As Python names it: "sparse_coo", "sparse_csr" and so on.
  std::vector<at::Tensor> tensors;  ///< One or two of indices, then the values.
  std::vector<int64_t> shape;
  bool is_coalesced = false;
};

bool is_sparse(const at::Tensor& tensor);
/// They share the tensor's memory.
SparseParts parts_of(const at::Tensor& sparse);
/// Every index is checked against the shape. `name` is for errors.
at::Tensor from_parts(const Source& source, std::string_view name, const SparseParts& parts);

/// For safetensors: each sparse tensor as "NAME/0", "NAME/1"..., described in the metadata.
StateDict split_sparse_tensors(const StateDict& tensors);
/// The reverse.
void join_sparse_tensors(const Source& source, StateDict& tensors);

}  // namespace thaw::detail
