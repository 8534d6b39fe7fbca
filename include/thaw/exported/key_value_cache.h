// What attention has computed of a batch so far, for ExportedModelImpl::forward_last.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail::exported {
class Continuation;
}

namespace thaw {

/// It serves one batch on one model, and holds only while that model's weights stay as they are.
class THAW_API KeyValueCache {
 public:
  /// Takes room for rows of this length at its first use. It grows beyond that if it must.
  explicit KeyValueCache(int64_t length = 0) : capacity_(length) {}
  KeyValueCache(KeyValueCache&&) = default;
  KeyValueCache& operator=(KeyValueCache&&) = default;

  /// How many positions it holds of each row. Empty before its first use, and for a model that
  /// cannot use it.
  const std::vector<int64_t>& lengths() const { return lengths_; }

  /// From now on the batch is these of its rows, in this order. One may come twice.
  void keep_rows(const std::vector<int64_t>& rows);

 private:
  friend detail::exported::Continuation;

  int64_t capacity_;
  const void* model_ = nullptr;
  std::vector<int64_t> lengths_;
  std::vector<at::Tensor> inputs_;  // Of the last call. Undefined unless [batch, length, ...].
  std::vector<at::Tensor> layers_;  // Keys, then values, of each: [batch, heads, room, width].
};

}  // namespace thaw
