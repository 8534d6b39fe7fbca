// All that an exported file says, but for the values of its tensors. It never changes once it has
// been read, so clones share it.
#pragma once

#include <string>
#include <vector>

#include <thaw/core/state_dict.h>

#include "core/messages.h"
#include "exported/graph.h"

namespace thaw::detail::exported {

inline constexpr std::string_view loading = "load_exported";
inline constexpr std::string_view running = "ExportedModel::forward";

inline constexpr std::string_view declaring_the_mode =
    R"(set program.graph_module.meta["custom"] = {"training": True} before you save it)";

// The limits on what a file may ask of its reader. docs/exported.md states them.
inline constexpr size_t most_nodes = 50'000, most_modules = 10'000, most_weights = 10'000;
inline constexpr size_t most_symbols = 1'000, most_guards = 1'000, most_arguments = 1'000;
inline constexpr size_t deepest_module = 100;

inline void check_limit(size_t count, size_t limit, std::string_view what) {
  if (count <= limit) return;
  fail(loading, "has more than ", with_commas(static_cast<int64_t>(limit)), " ", what,
       ", which is the limit.");
}

struct ModuleInfo {
  std::string path;
  size_t parent = 0;
  /// Such as "torch.nn.modules.linear.Linear". Only a call leaves a trace of it.
  std::string python_class = {};
};

struct Weight {
  enum class Kind { parameter, buffer, transient_buffer, constant };

  Kind kind;
  std::string path;
  size_t module;
  ValueId value;
  /// The forward changes it.
  bool is_written = false;
};

struct Input {
  std::string name;
  /// Its name by position, if Python was given it so.
  std::string place;
  /// Among the leaves of all arguments.
  size_t leaf = 0;
  ValueId value = 0;
  /// If it is left out, it is zeros like the input of this index.
  std::optional<size_t> zeros_like;
};

struct Output {
  std::string name;
  /// A tensor or a number.
  Operand source;
};

/// One call of a module. Its nodes, with those of the calls under it, are consecutive.
struct ModuleCall {
  size_t module = 0;
  size_t parent = 0;
  /// The tensors that it makes and that are read outside it, in the order that hooks see.
  std::vector<ValueId> outputs = {};
};

struct Symbol {
  std::string name;
  std::optional<int64_t> least = {}, most = {};
};

struct Guard {
  std::string code;
  Expression holds;
};

struct Program {
  /// Whether `call` is `outer` or lies under it.
  bool is_within(size_t call, size_t outer) const {
    while (call > outer) call = calls[call].parent;
    return call == outer;
  }

  bool follows_from_inputs(const Expression& size) const {
    std::set<size_t> used;
    size.collect_symbols(used);
    return used.empty() || *used.rbegin() < symbols_of_inputs;
  }

  Graph graph;
  /// In both lists the root is first, and a parent comes before its children.
  std::vector<ModuleInfo> modules = {{}};
  std::vector<ModuleCall> calls = {{}};
  std::vector<Weight> weights;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  /// Those in the shapes of the inputs come first. The rest depend on data.
  std::vector<Symbol> symbols;
  size_t symbols_of_inputs = 0;
  std::vector<Guard> guards;
  /// The mode of the export, unless nothing shows it.
  std::optional<bool> was_training;
};

}  // namespace thaw::detail::exported
