#include "train/recompute/outside_tensors.h"

#include <map>
#include <optional>
#include <ranges>

#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "core/messages.h"
#include "core/private_member.h"
#include "hooks/replay.h"

namespace thaw::detail {

// In a debug build, RecordFunction::inputs() asserts a flag that a release libtorch lacks.
struct WatchedInputs {
  friend auto member_pointer(WatchedInputs tag);
};
template struct PrivateMember<WatchedInputs, &at::RecordFunction::inputs_>;

namespace {

template <class Visit>
void for_each_watched_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const auto& item : value.toListRef()) for_each_watched_tensor(item, visit);
  } else if (value.isTensor()) {
    const auto& tensor = value.toTensor();
    if (tensor.defined() && tensor.has_storage() && !tensor.is_inference()) visit(tensor);
  }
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
  Watcher()
      : outer_(std::exchange(current, this)),
        handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(&on_start, &on_end)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {}
  ~Watcher() {
    at::removeCallback(handle_);
    current = outer_;
  }

  OutsideTensors finish() {
    if (error_) std::rethrow_exception(error_);
    for (const auto& tensor : written_) {
      if (!tensor.grad_fn()) continue;
      fail("recompute", "the block modifies a tensor of shape ", tensor.sizes(),
           " in place that comes from outside it and is on the autograd graph. Use the form of ",
           "the op that returns a new tensor.");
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

  static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& op) {
    // What an op does through other ops is its own business.
    if (!current || (current->inside_op_ && !is_looking())) return nullptr;
    const auto schema = op.operator_schema();
    if (!schema) return nullptr;
    if (!is_looking()) current->inside_op_ = true;
    try {
      const auto inputs = op.*member_pointer(WatchedInputs());
      for (size_t i = 0; i < std::min(inputs.size(), schema->arguments().size()); ++i) {
        current->note_argument(schema->arguments()[i], inputs[i]);
      }
    } catch (...) {  // libtorch would swallow it.
      current->error_ = std::current_exception();
    }
    return is_looking() ? nullptr : std::make_unique<TopLevelOp>();
  }

  static void on_end(const at::RecordFunction& op, at::ObserverContext* top_level) {
    if (!top_level) return;
    current->inside_op_ = false;
    for (const auto& output : op.outputs()) {
      for_each_watched_tensor(
          output, [](const at::Tensor& tensor) { current->memories_.try_emplace(key_of(tensor)); });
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
    const auto [found, is_new] = memories_.try_emplace(key_of(tensor));
    auto& memory = found->second;
    if (is_new) memory = {true, Read{Version(tensor), at::DimVector(tensor.sizes())}};
    if (memory.is_outside && is_written) {
      memory.read.reset();
      found_.backups_.emplace_back(tensor, Version(tensor));
      written_.push_back(tensor);
    }
  }

  /// A weak reference lets the data go, but keeps its address from being used again.
  using Key = c10::weak_intrusive_ptr<c10::StorageImpl>;
  static Key key_of(const at::Tensor& tensor) { return tensor.storage().getWeakStorageImpl(); }

  struct TopLevelOp : at::ObserverContext {};

  static inline thread_local Watcher* current = nullptr;

  Watcher* outer_;
  at::RecordFunctionGuard enabled_;
  at::CallbackHandle handle_;
  bool inside_op_ = false;
  std::exception_ptr error_;
  std::map<Key, Memory> memories_;
  std::vector<at::Tensor> written_;
  OutsideTensors found_;
};

OutsideTensors::Version::Version(const at::Tensor& tensor)
    : counter(tensor.unsafeGetTensorImpl()->version_counter()), count(counter.current_version()) {}

OutsideTensors::Backup::Backup(const at::Tensor& tensor, Version version)
    : version(std::move(version)), memory(tensor.variable_data()), value(memory.clone()) {}

void OutsideTensors::Backup::restore() const {
  memory.copy_(value);
  c10::VariableVersion(version.counter).set_version(version.count);
}

OutsideTensors OutsideTensors::watch(c10::function_ref<void()> code) {
  Watcher watcher;
  code();
  return watcher.finish();
}

void OutsideTensors::replay(c10::function_ref<void()> code) const {
  for (const auto& [version, shape] : reads_) {
    if (version.counter.current_version() == version.count) continue;
    fail("recompute", "a tensor of shape ", at::IntArrayRef(shape),
         " that the block reads was modified in place between the forward and the backward pass.");
  }
  std::vector<Backup> present;
  present.reserve(backups_.size());
  for (const auto& backup : backups_) {
    auto& now = present.emplace_back(backup.memory, backup.version).version;
    now.count = now.counter.current_version();
  }
  const auto put_back = c10::make_scope_exit([&] {
    for (const auto& backup : present) backup.restore();
  });
  for (const auto& backup : std::views::reverse(backups_)) backup.restore();
  code();
}

}  // namespace thaw::detail
