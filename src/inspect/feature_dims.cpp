#include "inspect/feature_dims.h"

#include <algorithm>

namespace thaw::detail {

std::optional<int64_t> FeatureDims::of(const at::Tensor& tensor) const {
  const auto found = dims_.find(WeakTensor(tensor));
  return found == dims_.end() ? std::nullopt : std::optional(found->second);
}

void FeatureDims::before(const Operation& operation) {
  if (!operation.is_outermost) return;
  const std::string_view name = operation.name();
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
  };
  const auto& inputs = operation.inputs;
  coming_.reset();
  if (mentions({"::conv", "_convolution", "batch_norm", "group_norm", "instance_norm"})) {
    coming_ = {1, 0};
  } else if (mentions({"::linear", "::matmul", "::embedding", "::lstm", "::gru", "::rnn_"})) {
    coming_ = {-1, 0};
  }
  for (size_t i = 0; i < inputs.size() && !coming_; ++i) {
    for_each_tensor(inputs[i], [&](const at::Tensor& input) {
      if (const auto dim = of(input); dim && !coming_) coming_ = {*dim, input.dim()};
    });
  }
  if (!coming_ || coming_->second == 0) return;
  auto& [dim, rank] = *coming_;
  const auto wrapped = [rank = rank](int64_t given) { return given < 0 ? given + rank : given; };
  if (name == "aten::permute") {
    const auto order = inputs[1].toIntVector();
    dim = std::ranges::find(order, dim, wrapped) - order.begin();
  } else if (name == "aten::transpose" || name == "aten::transpose_" || name == "aten::mT") {
    const int64_t a = wrapped(inputs.size() == 3 ? inputs[1].toInt() : -1);
    const int64_t b = wrapped(inputs.size() == 3 ? inputs[2].toInt() : -2);
    if (dim == a || dim == b) dim = a + b - dim;
  } else if (name == "aten::flatten" && wrapped(inputs[1].toInt()) > dim) {
    rank = 0;
  } else if (mentions({"::view", "::reshape", "::movedim", "::swap", "::einsum", "::bmm"})) {
    coming_.reset();
  }
}

void FeatureDims::after(const std::vector<c10::IValue>& outputs) {
  for (size_t i = 0; i < outputs.size() && coming_; ++i) {
    for_each_tensor(outputs[i], [&](const at::Tensor& output) {
      const auto [dim, rank] = *coming_;
      if (output.dim() < 3 || (rank != 0 && rank != output.dim())) return;
      dims_[WeakTensor(output)] = dim < 0 ? dim + output.dim() : dim;
    });
  }
}

}  // namespace thaw::detail
