#include "core/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace thaw::detail {

Digest& Digest::add(std::string_view bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  return *this;
}

Digest& Digest::add(uint64_t number) {
  return add({reinterpret_cast<const char*>(&number), sizeof(number)});
}

Digest& Digest::add_values(const at::Tensor& tensor) {
  if (!tensor.defined()) return add("undefined");
  add(static_cast<uint64_t>(tensor.scalar_type())).add(tensor.dim());
  for (const int64_t size : tensor.sizes()) add(size);
  if (tensor.is_meta()) return *this;
  at::Tensor values = tensor;
  if (!values.is_cpu() || !values.has_storage() || values.is_conj() || values.is_neg() ||
      !values.is_contiguous()) {
    values = values.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous();
  }
  return add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
}

Digest& Digest::add_sample(const at::Tensor& tensor) {
  constexpr size_t read_whole = size_t{256} << 10;
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.nbytes() <= read_whole) {
    return add_values(tensor);
  }
  at::Tensor matrix = tensor.detach().reshape({tensor.size(0), -1});
  if (matrix.size(0) < matrix.size(1)) matrix = matrix.t();
  // The diagonals of the squares that cover it, the last of which overlaps its neighbour.
  const int64_t rows = matrix.size(0), side = matrix.size(1);
  const int64_t down = matrix.stride(0), diagonal = down + matrix.stride(1);
  add_values(matrix.as_strided({rows / side, side}, {side * down, diagonal}));
  return rows % side == 0 ? *this : add_values(matrix.narrow(0, rows - side, side).diagonal());
}

}  // namespace thaw::detail
