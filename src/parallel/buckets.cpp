#include "parallel/buckets.h"

#include <map>

#include <ATen/ops/cat.h>

namespace thaw::detail {
namespace {

struct Bucket {
  at::ScalarType dtype;
  std::vector<at::Tensor> tensors;
  int64_t bytes = 0;
};

std::vector<Bucket> fill_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes,
                                 bool widen) {
  std::vector<Bucket> buckets;
  std::map<at::ScalarType, size_t> latest;
  for (const auto& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    const auto dtype =
        widen && tensor.scalar_type() != at::kDouble ? at::kFloat : tensor.scalar_type();
    const auto bytes = tensor.numel() * static_cast<int64_t>(at::elementSize(dtype));
    if (!latest.contains(dtype) || buckets[latest[dtype]].bytes + bytes > bucket_bytes) {
      latest[dtype] = buckets.size();
      buckets.push_back({dtype});
    }
    auto& bucket = buckets[latest[dtype]];
    bucket.tensors.push_back(tensor.detach());
    bucket.bytes += bytes;
  }
  return buckets;
}

}  // namespace

int64_t update_in_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes, bool widen,
                          c10::function_ref<void(const at::Tensor&)> update) {
  int64_t total = 0;
  for (const auto& bucket : fill_buckets(tensors, bucket_bytes, widen)) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(bucket.tensors.size());
    for (const auto& tensor : bucket.tensors) {
      pieces.push_back(tensor.to(at::kCPU, bucket.dtype).contiguous().view(-1));
    }
    const auto flat = pieces.size() == 1 ? pieces.front() : at::cat(pieces);
    update(flat);
    int64_t offset = 0;
    for (const auto& tensor : bucket.tensors) {
      const auto result =
          flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()).to(tensor.options());
      // A needless write to a buffer would empty a FrozenCache.
      if (!result.is_alias_of(tensor) && !result.equal(tensor)) tensor.copy_(result);
      offset += tensor.numel();
    }
    total += bucket.bytes;
  }
  return total;
}

}  // namespace thaw::detail
