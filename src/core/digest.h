// A 64-bit hash of numbers and tensors, for noticing a change within one process.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

class THAW_API Digest {
 public:
  Digest& add(uint64_t number);
  Digest& add(std::string_view bytes);
  Digest& add(const void* address) { return add(reinterpret_cast<uintptr_t>(address)); }
  /// The dtype, the shape and every value.
  Digest& add_values(const at::Tensor& tensor);
  /// The same up to 256 KiB. Of a larger tensor it reads one value in each row and in each column.
  Digest& add_sample(const at::Tensor& tensor);

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace thaw::detail
