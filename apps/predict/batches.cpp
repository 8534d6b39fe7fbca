#include "batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <thaw/core/device.h>

#include "core/messages.h"

namespace finetune::predict {

std::vector<std::vector<size_t>> sort_into_batches(const std::vector<Row>& rows,
                                                   BatchLimits limits) {
  // The longest come first, so that later batches fit into the memory that those have freed.
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t row) { return rows[row].size(); });
  std::vector<std::vector<size_t>> batches;
  int64_t room = 0;
  for (const size_t row : order) {
    if (room == 0) {
      const int64_t length = std::max<int64_t>(rows[row].size() + limits.added_tokens, 1);
      room = std::clamp<int64_t>(limits.tokens / length, 1, limits.rows);
      batches.emplace_back();
    }
    batches.back().push_back(row);
    --room;
  }
  return batches;
}

Tokens pad_batch(const Trained& trained, const std::vector<Row>& rows,
                 std::span<const size_t> batch) {
  std::vector<const Row*> chosen;
  chosen.reserve(batch.size());
  for (const size_t row : batch) chosen.push_back(&rows[row]);
  return pad(chosen, trained.tokenizer->pad_id());
}

void for_logits_of_each(const Trained& trained, const Arguments& arguments,
                        const std::vector<Row>& rows,
                        const std::function<void(size_t, const at::Tensor&)>& take) {
  // A processor's products are at full speed by then, and its caches still hold a layer's output.
  const int64_t tokens = thaw::current_device().is_cpu() ? 2048 : 32768;
  const BatchLimits limits{arguments.batch_size.value_or(tokens),
                           arguments.batch_size ? INT64_MAX : tokens};
  for (const auto& batch : sort_into_batches(rows, limits)) {
    const at::Tensor logits = trained.model->logits(pad_batch(trained, rows, batch))
                                  .to(at::kCPU, at::kFloat)
                                  .contiguous();
    // A NaN would come out as a label like any other.
    if (!std::isfinite(logits.sum(at::kDouble).item<double>())) {
      thaw::detail::fail("predict", "the model gives NaN or infinity. Did its training diverge?");
    }
    for (int64_t i = 0; i < std::ssize(batch); ++i) take(batch[i], logits[i]);
  }
}

}  // namespace finetune::predict
