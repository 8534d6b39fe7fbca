#include "exported/head_loss.h"

#include <ATen/ATen.h>

#include <thaw/softmax/cross_entropy.h>

#include "compat/host.h"
#include "compat/interceptor.h"
#include "core/messages.h"
#include "exported/program.h"

namespace thaw::detail::exported::head_loss {
namespace {

/// All rows, if only a device knows the labels.
at::Tensor counted(const std::vector<c10::IValue>& arguments) {
  const at::Tensor &all = arguments[labels].toTensor(), known = known_on_host(all);
  if (!known.defined()) return at::arange(all.numel(), all.options().dtype(at::kLong));
  return (known != arguments[ignore_index].toInt()).nonzero().flatten();
}

at::Tensor rows_at(const at::Tensor& places, const at::Tensor& rows,
                   const std::vector<c10::IValue>& arguments) {
  at::Tensor taken = rows;
  for (size_t i = slices; i < arguments.size(); i += 4) {
    taken = taken.slice(arguments[i].toInt(), arguments[i + 1].toOptional<int64_t>(),
                        arguments[i + 2].toOptional<int64_t>(), arguments[i + 3].toInt());
  }
  taken = taken.flatten(0, -2);
  if (const int64_t count = arguments[labels].toTensor().numel(); count != taken.size(0)) {
    fail(running, "the loss has ", taken.size(0), " rows of logits, but ", count, " labels.");
  }
  return places.numel() == taken.size(0) ? taken
                                         : taken.index_select(0, to_device(places, taken.device()));
}

}  // namespace

at::Tensor labelled_rows(const at::Tensor& rows, const std::vector<c10::IValue>& arguments) {
  return rows_at(counted(arguments), rows, arguments);
}

at::Tensor run(const std::vector<c10::IValue>& arguments) {
  const at::Tensor places = counted(arguments), &given = arguments[labels].toTensor();
  const at::Tensor all_labels = places.is_cpu() ? known_on_host(given) : given;
  const at::Tensor rows = rows_at(places, arguments[x].toTensor(), arguments);
  const int64_t how = arguments[reduction].toInt();
  at::Tensor loss =
      linear_cross_entropy(rows, arguments[weight].toTensor(), tensor_at(arguments, bias),
                           all_labels.index_select(0, places),
                           {.reduction = how == at::Reduction::Mean  ? Reduction::mean
                                         : how == at::Reduction::Sum ? Reduction::sum
                                                                     : Reduction::none,
                            .ignore_index = arguments[ignore_index].toInt(),
                            .class_weights = tensor_at(arguments, class_weights),
                            .label_smoothing = arguments[label_smoothing].toDouble()});
  if (how == at::Reduction::None) {
    return loss.new_zeros(all_labels.sizes()).index_copy(0, to_device(places, loss.device()), loss);
  }
  if (how != at::Reduction::Mean) return loss;
  // Python's mean of nothing is NaN, with gradients of zero.
  if (places.is_cpu()) return places.numel() == 0 ? loss + NAN : loss;
  const at::Tensor is_empty = (all_labels == arguments[ignore_index].toInt()).all();
  return loss + at::zeros_like(loss).masked_fill(is_empty, NAN);
}

}  // namespace thaw::detail::exported::head_loss
