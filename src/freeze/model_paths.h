// What freezing and parameter groups need to know about the parts of a model.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <thaw/core/tree.h>

#include "core/selection.h"

namespace thaw::detail {

/// The parts of a model that a selector names, from the bottom up.
struct Layers {
  std::vector<std::string> names;
  /// For each selected path. A match without parameters, such as a Dropout, goes with the layer
  /// before it.
  std::unordered_map<std::string, size_t> positions;
};

/// The paths of a model's modules and parameters. Errors are in the name of `caller`.
class ModelPaths {
 public:
  ModelPaths(std::string_view caller, const std::vector<NamedModule>& modules);

  /// The paths that `selector` covers. Each term must name one, and among them must be a parameter
  /// or a module with a buffer. So a term may name a Dropout, as long as another names more.
  std::vector<std::string> covered_by(const Selector& selector) const;

  /// In the order of the terms, and within a term in that of the tree. Terms whose layers alternate
  /// in the tree, as in "blocks.*.attention, blocks.*.mlp", count as one.
  Layers layers(const Selector& selector) const;

 private:
  enum class Kind { module, module_with_buffer, parameter };

  Selection::Positions select(const Selector& selector) const;

  std::string_view caller_;
  std::vector<Kind> kinds_;
  Selection paths_;
};

}  // namespace thaw::detail
