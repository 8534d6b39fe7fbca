// Finding out, by running a stage, how its tensors divide into examples.
//
// A dimension that has the size of the batch, or of the mask's length, is only a candidate. It is
// taken for one if the stage, given fewer or shorter rows, gives what the whole batch had for them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "freeze/cache/rows.h"

namespace thaw::detail {

using StageFunction = std::function<Tensors(const Tensors&)>;

struct StageLayout {
  bool fits(const Tensors& tensors, const Batch& batch) const;
  /// Whether the stage gave these shapes for so many rows of such a length.
  bool describes(const Tensors& results, int64_t rows, int64_t length) const;

  std::vector<TensorLayout> inputs;
  std::vector<TensorLayout> outputs;
  /// For each output, the input that it is, if the stage returns one of its arguments.
  std::vector<std::optional<size_t>> returned_inputs;
  /// Whether the batch that was checked had padding. If not, no dimension is known to be a length.
  bool knows_padding = false;
  /// The outputs are zero at the padding, so leaving that out loses nothing.
  bool pads_with_zeros = true;
  /// Found for a batch of one row, which is kept whole.
  bool is_for_one_row = false;
};

/// Whether two results of a stage are as close as sums in another order are.
class Closeness {
 public:
  /// From the precision of the stage's tensors.
  Closeness(const Tensors& inputs, const Tensors& outputs);
  bool operator()(const at::Tensor& actual, const at::Tensor& expected) const;

 private:
  double tolerance_ = 2e-5;
};

struct LayoutSearch {
  enum class Outcome {
    found,
    mixes_rows,  ///< No way of dividing the inputs gives the outputs.
    rows_alike,  ///< This batch cannot show it.
  };

  Outcome outcome;
  StageLayout layout;
};

/// `outputs` is what `stage` gave for `inputs`. `layout` has their first layouts, and is completed.
/// An output that is an input which the stage leaves as it is has no layout.
LayoutSearch find_layout(const StageFunction& stage, const Tensors& inputs, const Tensors& outputs,
                         const Batch& batch, StageLayout layout);

}  // namespace thaw::detail
