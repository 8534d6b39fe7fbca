#include "recompute/outside_tensors.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include <ATen/core/function_schema.h>
#include <c10/util/ScopeExit.h>

#include "compat/op_watcher.h"
#include "core/messages.h"
#include "hooks/replay.h"

namespace thaw::detail {
namespace {

template <class Visit>
void for_each_watched_tensor(const c10::IValue& value, const Visit& visit) {
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (tensor.has_storage() && !tensor.is_inference()) visit(tensor);
  });
}

bool op_writes_to(const c10::Argument& argument) {
  // The schemas of the norm ops do not admit that they update their statistics.
  return (argument.alias_info() && argument.alias_info()->isWrite()) ||
         argument.name() == "running_mean" || argument.name() == "running_var";
}

}  // namespace

/// Memory that first shows as an op's input is from outside; as an op's output, from inside.
class OutsideTensors::Watcher {
 public:
  OutsideTensors finish(const std::vector<at::Tensor>& arguments) {
    ops_.rethrow();
    for (const auto& tensor : written_) {
      const auto holds_it = [&](const at::Tensor& argument) {
        return argument.defined() && argument.has_storage() && argument.is_alias_of(tensor);
      };
      if (!tensor.grad_fn() || std::ranges::any_of(arguments, holds_it)) continue;
      fail("recompute", "the block modifies a tensor of shape ", tensor.sizes(),
           " in place that it captures and that is on the autograd graph. Pass it as an argument.");
    }
    for (auto& [_, memory] : memories_) {
      if (memory.read) found_.reads_.push_back(std::move(*memory.read));
    }
    return std::move(found_);
  }

 private:
  struct Memory {
    bool is_outside = false;
    std::optional<Read> read;  // Until it is written.
  };

  void before(const Operation& operation) {
    // What an op does through other ops is its own business.
    if (!operation.is_outermost && !is_looking()) return;
    const auto schema = operation.schema();
    if (!schema) return;
    for (size_t i = 0; i < std::min(operation.inputs.size(), schema->arguments().size()); ++i) {
      note_argument(schema->arguments()[i], operation.inputs[i]);
    }
  }

  void after(const std::vector<c10::IValue>& outputs) {
    if (is_looking()) return;
    for (const auto& output : outputs) {
      for_each_watched_tensor(
          output, [&](const at::Tensor& tensor) { memories_.try_emplace(memory_of(tensor)); });
    }
  }

  void note_argument(const c10::Argument& argument, const c10::IValue& value) {
    if (!is_looking()) {
      for_each_watched_tensor(
          value, [&](const at::Tensor& tensor) { note_input(tensor, op_writes_to(argument)); });
    } else if (argument.name() == "generator" && value.isNone()) {
      fail("recompute", "a probe, or a hook that only looks, draws from the default generator ",
           "inside the block. It will not run again, so the block's own numbers would shift. ",
           "Give it a stream of an RngTracker, through rand, randn or generator.");
    }
  }

  void note_input(const at::Tensor& tensor, bool is_written) {
    const auto [found, is_new] = memories_.try_emplace(memory_of(tensor));
    auto& memory = found->second;
    if (is_new) memory = {true, Read{VersionMark(tensor), at::DimVector(tensor.sizes())}};
    if (is_new && tensor.is_leaf() && tensor.is_floating_point()) {
      found_.leaves_.emplace_back(WeakTensor(tensor), tensor.requires_grad());
    }
    if (memory.is_outside && is_written) {
      memory.read.reset();
      found_.backups_.emplace_back(tensor, VersionMark(tensor));
      written_.push_back(tensor);
    }
  }

  std::map<WeakMemory, Memory> memories_;
  std::vector<at::Tensor> written_;
  OutsideTensors found_;
  OpWatcher ops_{std::bind_front(&Watcher::before, this), std::bind_front(&Watcher::after, this)};
};

OutsideTensors::Backup::Backup(const at::Tensor& tensor, VersionMark version)
    : version(std::move(version)), memory(tensor.variable_data()), value(memory.clone()) {}

void OutsideTensors::Backup::restore() const {
  memory.copy_(value);
  version.rewind();
}

OutsideTensors OutsideTensors::watch(const std::vector<at::Tensor>& arguments,
                                     c10::function_ref<void()> code) {
  Watcher watcher;
  code();
  return watcher.finish(arguments);
}

void OutsideTensors::replay(c10::function_ref<void()> code) const {
  for (const auto& [version, shape] : reads_) {
    if (version.changes_since() == 0) continue;
    fail("recompute", "a tensor of shape ", at::IntArrayRef(shape),
         " that the block reads was modified in place between the forward and the backward pass.");
  }
  std::vector<Backup> present;
  present.reserve(backups_.size());
  for (const auto& backup : backups_) {
    present.emplace_back(backup.memory, backup.version).version.move_to_now();
  }
  std::vector<at::Tensor> flipped;
  const auto flip = [&] {
    for (const auto& leaf : flipped) leaf.set_requires_grad(!leaf.requires_grad());
  };
  for (const auto& [weak, required_grad] : leaves_) {
    const at::Tensor leaf(weak.lock());
    if (leaf.defined() && leaf.is_leaf() && leaf.requires_grad() != required_grad) {
      flipped.push_back(leaf);
    }
  }
  flip();
  const auto put_back = c10::make_scope_exit([&] {
    flip();
    for (const auto& backup : present) backup.restore();
  });
  for (const auto& backup : std::views::reverse(backups_)) backup.restore();
  code();
}

}  // namespace thaw::detail
