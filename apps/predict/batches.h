// Running rows of any lengths through a model.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "arguments.h"
#include "model/trained.h"

namespace finetune::predict {

struct BatchLimits {
  int64_t rows;
  /// With the padding. One row may have more.
  int64_t tokens;
  /// What each row will grow by.
  int64_t added_tokens = 0;
};

/// Indices into `rows`, with those of like length together.
std::vector<std::vector<size_t>> sort_into_batches(const std::vector<Row>& rows,
                                                   BatchLimits limits);

Tokens pad_batch(const Trained& trained, const std::vector<Row>& rows,
                 std::span<const size_t> batch);

/// Calls `take` once for each row, with its index and its logits as float32 on the CPU.
void for_logits_of_each(const Trained& trained, const Arguments& arguments,
                        const std::vector<Row>& rows,
                        const std::function<void(size_t, const at::Tensor&)>& take);

}  // namespace finetune::predict
