// Operators that read only some positions of a tensor, and which those are in one batch.
//
// Padding is not always idle. A pooler takes position 0 of a row that is padded on the left, a loss
// has a label at a padded position, or attention has no mask. So before a forward, a survey
// computes the masks, labels and indices alone, and each padded position that they reach is packed
// along with the real tokens.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "exported/graph.h"
#include "exported/layout.h"

namespace thaw::detail::exported {

struct Demand {
  enum class Kind {
    moved,       ///< What an index, a slice or a selection takes.
    scaled,      ///< Where the other factor is not zero.
    chosen,      ///< Where a condition holds.
    unchosen,    ///< Where it does not.
    labelled,    ///< Where a loss has a label.
    head_rows,   ///< The same for a fused head.
    keys,        ///< What any query sees.
    neighbours,  ///< What a packed query sees. This one is of packed attention.
  };

  Kind kind;
  size_t operand = 0;
  Layout layout = {};
  /// The operands that decide it.
  std::vector<size_t> deciders = {};
};

/// How `node` reads an operand with this layout, if it may read less than all of it.
std::optional<Demand> find_demand(const Graph& graph, const Node& node, size_t operand,
                                  const Layout& layout);

/// What a survey has found out about one batch, all on the host.
struct Findings {
  /// The positions to compute.
  at::Tensor live;
  /// These two are what a device would otherwise be asked for. The first has the attention masks
  /// that add no bias among those positions, and hide later keys (true) or none (false).
  std::map<ValueId, bool> plain_masks = {};
  std::map<ValueId, at::Tensor> labels = {};
};

/// Gathers the demands of one batch.
class Survey {
 public:
  /// `real` is bool, [batch, length].
  Survey(const at::Tensor& real, bool is_for_device);

  /// `arguments` has the deciders and the constants of `node`.
  void add(const Demand& demand, const Node& node, std::vector<c10::IValue> arguments);
  Findings finish() &&;

 private:
  at::Tensor visible_keys(const Node& node, const std::vector<c10::IValue>& arguments) const;
  void note_if_plain(ValueId id, const at::Tensor& mask, const at::Tensor& visible);

  at::Tensor real_, live_;
  at::Tensor sees_;  // [batch, query, key], or what broadcasts to it.
  bool is_for_device_;
  Findings found_;
};

}  // namespace thaw::detail::exported
