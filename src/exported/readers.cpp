// How a graph reads a weight, which tells an adapter what kind of layer it has before it.
#include <map>

#include "exported/module.h"

namespace thaw::detail::exported {
namespace {

/// For a weight as operand `place`. A transposed view of it swaps the two kinds of product.
WeightUse use_by(const Node& node, size_t place, bool is_turned) {
  const auto product = [&](bool turns) {
    return turns != is_turned ? WeightUse::linear : WeightUse::transposed;
  };
  if (node.is({"linear"}) && place == 1) return product(true);
  if (node.is({"matmul", "mm"}) && place == 1) return product(false);
  if (node.is({"addmm"}) && place == 2 && node.operand("alpha")->number() == 1 &&
      node.operand("beta")->number() == 1) {
    return product(false);
  }
  if (is_turned) return WeightUse::other;
  if (node.is({"conv1d", "conv2d", "conv3d"}) && place == 1) return WeightUse::convolution;
  return node.is({"embedding"}) && place == 0 ? WeightUse::embedding : WeightUse::other;
}

bool takes_rows(const Node& node) {
  return node.is({"split", "split_with_sizes", "chunk", "slice", "narrow"}) &&
         node.operand("dim")->number() == 0;
}

}  // namespace

std::vector<ForeignModule::Reader> ModulePart::readers_of(const at::Tensor& parameter) const {
  const Program& program = *instance_->program;
  std::map<ValueId, bool> is_turned;  // For the weight and its views.
  for (size_t i = 0; i < program.weights.size(); ++i) {
    if (instance_->weights[i].is_same(parameter)) is_turned[program.weights[i].value] = false;
  }
  std::vector<Reader> readers;
  for (const Node& node : program.graph.nodes) {
    for (const ValueId id : node.reads()) {
      const auto view = is_turned.find(id);
      if (view == is_turned.end() || node.results.empty()) continue;
      const size_t place = std::ranges::find(node.operands, std::optional(id), &Operand::value) -
                           node.operands.begin();
      if (node.is({"type_as"}) && place == 1) continue;
      if (place == 0 && (node.is({"t"}) || (takes_rows(node) && !view->second))) {
        for (const ValueId result : node.results)
          is_turned[result] = view->second != node.is({"t"});
        continue;
      }
      const WeightUse use = use_by(node, place, view->second);
      const double groups =
          use == WeightUse::convolution ? node.operand("groups")->number().value_or(1) : 1;
      readers.push_back({use, node.name, program.calls[node.call].module == index_,
                         static_cast<int64_t>(groups)});
    }
  }
  return readers;
}

}  // namespace thaw::detail::exported
