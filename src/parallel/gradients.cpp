#include "parallel/gradients.h"

#include "parallel/buckets.h"

namespace thaw::detail {

int64_t sum_gradients(const Transport& ranks, const std::vector<Gradient>& gradients, double share,
                      int64_t bucket_bytes) {
  struct Excerpt {
    at::Tensor whole, rows, values;
  };
  std::vector<Excerpt> excerpts;
  std::vector<at::Tensor> sent;
  int64_t bytes = 0;
  for (const auto& [values, of_table] : gradients) {
    sent.push_back(values);
    // Agreeing on the rows takes a message, which a table that fits in one does not repay.
    if (!of_table || static_cast<int64_t>(values.nbytes()) <= bucket_bytes) continue;
    // any() would first copy the whole table to bools.
    const auto users = values.amax(1).logical_or(values.amin(1)).to(at::kCPU, at::kFloat);
    ranks.sum(users);
    bytes += static_cast<int64_t>(users.nbytes());
    const auto rows = users.nonzero().view(-1).to(values.device());
    if (2 * rows.numel() > users.numel()) continue;  // As when the table is tied to the head.
    sent.back() = values.index_select(0, rows);
    excerpts.push_back({values, rows, sent.back()});
  }
  bytes += update_in_buckets(sent, bucket_bytes, /*widen=*/true,
                             [&](const at::Tensor& flat) { ranks.sum(flat.mul_(share)); });
  for (const auto& [whole, rows, values] : excerpts) whole.index_copy_(0, rows, values);
  return bytes;
}

}  // namespace thaw::detail
