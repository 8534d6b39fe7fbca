// The steps of one kind of forward, worked out once.
#pragma once

#include <compare>
#include <memory>
#include <set>
#include <vector>

#include "exported/packing.h"

namespace thaw::detail::exported {

/// The most that the hooks on a module do.
enum class Watch : uint8_t {
  none,
  incidental,  ///< They do without the calls that a faster way leaves out.
  looks,
  edits_outputs,
  edits_all,
};

struct Request {
  bool operator==(const Request&) const = default;

  /// For each of the program's inputs and modules.
  std::vector<bool> is_given;
  std::vector<Watch> watches;
  /// Of the program's.
  std::vector<size_t> outputs;
  bool fast = false;
  /// Set if it may pack.
  std::optional<ValueId> mask = {};
};

struct Region;

struct Step {
  Node node = {};
  std::optional<PackedForm> packed = {};
  /// For a node of the survey.
  std::optional<Demand> demand = {};
  /// Set for a call of a hooked module, which then takes the place of `node`.
  std::shared_ptr<const Region> region = {};
  /// What no later step reads.
  std::vector<ValueId> dead = {};
};

/// The whole forward, or a call that hooks may run by itself.
struct Region {
  size_t module = 0;
  std::vector<Step> steps = {};
  /// The tensors that hooks see.
  std::vector<ValueId> inputs = {}, outputs = {};
  /// The numbers that cross its boundary, which depend on data.
  std::vector<ValueId> numbers_in = {}, numbers_out = {};
  /// Those that it reads, and that its inputs' shapes do not give.
  std::vector<size_t> symbols = {};
  /// It then takes the mask of the packed positions after its inputs.
  bool packs = false;
};

struct Plan {
  Request request;
  std::vector<Value> values = {};
  Region body = {};
  /// These three are for a body that packs.
  Region survey = {};
  Layouts layouts = {};
  TokenAxes axes = {};
  /// The weights that the survey reads.
  std::set<size_t> surveyed_weights = {};
  /// For each weight, whether it may have other rows than at the export.
  std::vector<bool> may_grow = {};
  /// The nodes of which it is not known what they do in eval mode.
  std::vector<Node> training_only = {};
};

/// An Error if an output needs an input that is not given.
Plan make_plan(const Program& program, const Request& request);

}  // namespace thaw::detail::exported
