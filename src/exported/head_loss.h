// A linear layer and the cross-entropy that it feeds, as one node. Only the rows that have a label
// are multiplied, and their logits never exist all at once.
#pragma once

#include <vector>

#include <ATen/core/ivalue.h>

namespace thaw::detail::exported::head_loss {

/// Its operands. From `slices` on come the dim, start, end and step of each slice that was taken of
/// the logits, as for a language model's shift.
inline constexpr size_t x = 0, weight = 1, bias = 2, labels = 3, class_weights = 4, reduction = 5,
                        ignore_index = 6, label_smoothing = 7, slices = 8;

/// Those rows of `rows`, which is laid out like x, that count.
at::Tensor labelled_rows(const at::Tensor& rows, const std::vector<c10::IValue>& arguments);

/// The labels may be on the host.
at::Tensor run(const std::vector<c10::IValue>& arguments);

}  // namespace thaw::detail::exported::head_loss
