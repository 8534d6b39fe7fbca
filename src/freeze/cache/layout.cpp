#include "freeze/cache/layout.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/ATen.h>

#include "compat/autocast.h"

namespace thaw::detail {
namespace {

constexpr int most_candidates = 256;

/// Tries each combination of one choice for every input, until `accept` takes one.
bool try_combinations(const std::vector<std::vector<TensorLayout>>& choices,
                      const std::function<bool(std::vector<TensorLayout>)>& accept) {
  std::vector<size_t> chosen(choices.size());
  for (int tried = 0; tried < most_candidates; ++tried) {
    std::vector<TensorLayout> combination;
    combination.reserve(choices.size());
    for (size_t i = 0; i < choices.size(); ++i) combination.push_back(choices[i][chosen[i]]);
    if (accept(std::move(combination))) return true;
    size_t i = choices.size();
    while (i > 0 && ++chosen[i - 1] == choices[i - 1].size()) chosen[--i] = 0;
    if (i == 0) break;
  }
  return false;
}

std::vector<TensorLayout> batch_choices(const TensorLayout& shared, const Batch& batch) {
  std::vector<TensorLayout> choices;
  for (int64_t dim = 0; dim < std::ssize(shared.sizes); ++dim) {
    if (shared.sizes[dim] == batch.size()) choices.emplace_back(shared).batch_dim = dim;
  }
  choices.push_back(shared);
  return choices;
}

/// Every subset of the candidates, the largest first.
std::vector<TensorLayout> length_choices(const TensorLayout& untrimmed, const Batch& batch) {
  std::vector<TensorLayout> choices = {untrimmed};
  for (int64_t dim = std::ssize(untrimmed.sizes); dim-- > 0;) {
    if (untrimmed.sizes[dim] != batch.padded_length || dim == untrimmed.batch_dim) continue;
    std::vector<TensorLayout> with_it = choices;
    for (auto& choice : with_it) choice.length_dims.push_back(dim);
    choices.insert(choices.begin(), with_it.begin(), with_it.end());
  }
  return choices;
}

class Examiner {
 public:
  Examiner(const StageFunction& stage, const Tensors& inputs, const Tensors& outputs)
      : stage_(stage), inputs_(inputs), outputs_(outputs), is_close_(inputs, outputs) {}

  /// A row that differs from `first` under this layout.
  std::optional<int64_t> other_row(const StageLayout& layout, int64_t first, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const TensorLayout& input = layout.inputs[i];
        if (input.batch_dim &&
            !input.row(inputs_[i], row, 0).equal(input.row(inputs_[i], first, 0))) {
          return row;
        }
      }
    }
    return std::nullopt;
  }

  /// Runs two rows together and each alone. The first run shows what the outputs' dimensions are.
  bool confirms(StageLayout& layout, const Batch& batch, int64_t a, int64_t b) const try {
    std::vector<int64_t> rows = {a, b};
    const int64_t length = batch.longest(rows);
    while (std::ssize(rows) == batch.size() || std::ssize(rows) == length ||
           is_a_size(std::ssize(rows))) {
      rows.push_back(rows[rows.size() - 2]);
    }
    const Tensors together = run(layout, batch, rows);
    if (!read_dimensions(layout, together, batch, std::ssize(rows), length)) return false;
    return agrees(layout, batch, rows, together) &&
           std::ranges::all_of(std::array{a, b}, [&](int64_t row) {
             return agrees(layout, batch, {&row, 1}, run(layout, batch, {&row, 1}));
           });
  } catch (const std::exception&) {
    return false;  // The stage takes no such input.
  }

 private:
  bool is_a_size(int64_t count) const {
    return std::ranges::any_of(inputs_, [&](const at::Tensor& input) {
      return input.defined() && std::ranges::find(input.sizes(), count) != input.sizes().end();
    });
  }

  Tensors run(const StageLayout& layout, const Batch& batch, Rows rows) const {
    Tensors taken;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      taken.push_back(layout.inputs[i].take(inputs_[i], batch, rows));
    }
    return stage_(taken);
  }

  static bool read_dimensions(StageLayout& layout, const Tensors& results, const Batch& batch,
                              int64_t rows, int64_t length) {
    if (results.size() != layout.outputs.size()) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      TensorLayout& output = layout.outputs[i];
      if (!output.is_defined) continue;
      if (!results[i].defined() || results[i].dim() != std::ssize(output.sizes)) return false;
      output.batch_dim.reset();
      output.length_dims.clear();
      for (int64_t dim = 0; dim < results[i].dim(); ++dim) {
        const std::pair change(output.sizes[dim], results[i].size(dim));
        if (change.first == change.second) continue;
        if (change == std::pair(batch.size(), rows)) output.batch_dim = dim;
        if (change == std::pair(batch.padded_length, length)) output.length_dims.push_back(dim);
      }
      if (!output.batch_dim) return false;
    }
    return true;
  }

  bool agrees(const StageLayout& layout, const Batch& batch, Rows rows,
              const Tensors& results) const {
    if (!layout.describes(results, std::ssize(rows), batch.longest(rows))) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorLayout& output = layout.outputs[i];
      for (int64_t place = 0; output.is_defined && place < std::ssize(rows); ++place) {
        const int64_t length = batch.lengths[rows[place]];
        if (!is_close_(output.row(results[i], place, length),
                       output.row(outputs_[i], rows[place], length))) {
          return false;
        }
      }
    }
    return true;
  }

  const StageFunction& stage_;
  const Tensors& inputs_;
  const Tensors& outputs_;
  Closeness is_close_;
};

void find_lengths(const Examiner& examiner, const Tensors& outputs, const Batch& batch,
                  StageLayout& layout) {
  std::vector<int64_t> short_rows;
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (batch.lengths[row] < batch.padded_length) short_rows.push_back(row);
  }
  const auto [shortest, longest] =
      std::ranges::minmax(short_rows, {}, [&](int64_t row) { return batch.lengths[row]; });
  std::vector<std::vector<TensorLayout>> choices;
  choices.reserve(layout.inputs.size());
  for (const auto& input : layout.inputs) choices.push_back(length_choices(input, batch));
  try_combinations(choices, [&, a = longest, b = shortest](std::vector<TensorLayout> inputs) {
    if (std::ranges::all_of(inputs, [](const auto& input) { return input.length_dims.empty(); })) {
      return true;  // As it was.
    }
    StageLayout trimmed = layout;
    trimmed.inputs = std::move(inputs);
    if (!examiner.confirms(trimmed, batch, a, b)) return false;
    layout = std::move(trimmed);
    return true;
  });
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (layout.outputs[i].length_dims.empty()) continue;
    const at::Tensor padding = outputs[i].masked_select(layout.outputs[i].padding(batch));
    if (padding.any().item<bool>()) layout.pads_with_zeros = false;
  }
}

}  // namespace

Closeness::Closeness(const Tensors& inputs, const Tensors& outputs) {
  for (const auto* tensors : {&inputs, &outputs}) {
    for (const auto& tensor : *tensors) {
      if (!tensor.defined()) continue;
      if (!tensor.is_cpu()) tolerance_ = std::max(tolerance_, 2e-3);  // It may use TF32.
      if (autocast_dtype(tensor.device().type()) ||
          (tensor.is_floating_point() && tensor.element_size() < 4)) {
        tolerance_ = 2e-2;
      }
    }
  }
}

// Within the tolerance on the whole, and within eight times that everywhere.
bool Closeness::operator()(const at::Tensor& actual, const at::Tensor& expected) const {
  if (actual.equal(expected)) return true;
  if (!expected.is_floating_point() && !expected.is_complex()) return false;
  const auto wide = at::promote_types(expected.scalar_type(), at::kFloat);
  const at::Tensor ours = actual.to(wide), theirs = expected.to(wide);
  // The huge numbers of a mask, which are the same in both, must not set the scale.
  constexpr double huge = 1e3;
  const at::Tensor is_mask = ~theirs.isfinite() | ((ours == theirs) & (theirs.abs() >= huge));
  const auto norm = theirs.masked_fill(is_mask, 0).norm().item<double>();
  const double typical = norm / std::sqrt(static_cast<double>(theirs.numel()));
  return (ours - theirs).masked_fill(is_mask, 0).norm().item<double>() <= tolerance_ * norm &&
         ours.allclose(theirs, 8 * tolerance_, 8 * tolerance_ * typical, /*equal_nan=*/true);
}

bool StageLayout::fits(const Tensors& tensors, const Batch& batch) const {
  if (tensors.size() != inputs.size()) return false;
  if (is_for_one_row ? batch.size() != 1 : batch.has_padding() && !knows_padding) return false;
  return std::ranges::equal(inputs, tensors, [&](const auto& layout, const at::Tensor& tensor) {
    return layout.fits(tensor, batch);
  });
}

bool StageLayout::describes(const Tensors& results, int64_t rows, int64_t length) const {
  return std::ranges::equal(outputs, results, [&](const auto& layout, const at::Tensor& result) {
    return !layout.is_defined ||
           (result.defined() && result.dtype() == layout.options.dtype() &&
            result.sizes() == at::IntArrayRef(layout.sizes_for(rows, length)));
  });
}

LayoutSearch find_layout(const StageFunction& stage, const Tensors& inputs, const Tensors& outputs,
                         const Batch& batch, StageLayout layout) {
  using enum LayoutSearch::Outcome;
  layout.is_for_one_row = batch.size() == 1;
  if (layout.is_for_one_row) return {found, std::move(layout)};

  const Examiner examiner(stage, inputs, outputs);
  const Batch untrimmed = batch.untrimmed();
  const int64_t last = batch.size() - 1;
  std::vector<std::vector<TensorLayout>> choices;
  choices.reserve(layout.inputs.size());
  for (const auto& input : layout.inputs) choices.push_back(batch_choices(input, batch));
  bool some_were_alike = false;
  const bool divides = try_combinations(choices, [&](std::vector<TensorLayout> candidate) {
    if (std::ranges::none_of(candidate, [](const auto& t) { return t.batch_dim.has_value(); })) {
      return false;
    }
    layout.inputs = std::move(candidate);
    const auto other = examiner.other_row(layout, last, batch.size());
    some_were_alike = !other && layout.inputs.front().batch_dim;
    if (some_were_alike) return true;  // A later candidate might pass by chance.
    return other && examiner.confirms(layout, untrimmed, last, *other);
  });
  if (!divides || some_were_alike) return {some_were_alike ? rows_alike : mixes_rows, {}};
  layout.knows_padding = batch.has_padding();
  if (layout.knows_padding) find_lengths(examiner, outputs, batch, layout);
  return {found, std::move(layout)};
}

}  // namespace thaw::detail
