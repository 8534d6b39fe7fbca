// Seeing the operators that this thread calls.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// One call of an operator, before it runs.
struct Operation {
  /// Such as "aten::addmm".
  std::string_view name() const { return call.name(); }
  auto schema() const { return call.operator_schema(); }

  const at::RecordFunction& call;
  c10::ArrayRef<const c10::IValue> inputs;
  /// Called by the watched code, and not by another operator.
  bool is_outermost;
};

/// Watches the thread that made it, and may be destroyed on any. Watchers nest, and do not see the
/// operators that their own functions call.
class THAW_API OpWatcher {
 public:
  using Before = std::function<void(const Operation&)>;
  /// For outermost operators only.
  using After = std::function<void(const std::vector<c10::IValue>& outputs)>;

  [[nodiscard]] explicit OpWatcher(Before before, After after = nullptr);
  ~OpWatcher();
  OpWatcher(const OpWatcher&) = delete;
  OpWatcher& operator=(const OpWatcher&) = delete;

  /// Throws the first exception of either function, which libtorch would have swallowed.
  void rethrow() const;

  /// How many this thread has made. Where that has risen, what is computed may be recorded for
  /// later.
  static uint64_t count_made();

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// Inside an operator that runs the user's code. While it lives, watchers take the operators that
/// are called for the outermost ones, and they are not told the results of the one around them.
class THAW_API OpenOperatorScope {
 public:
  [[nodiscard]] OpenOperatorScope();
  ~OpenOperatorScope();
  OpenOperatorScope(const OpenOperatorScope&) = delete;
  OpenOperatorScope& operator=(const OpenOperatorScope&) = delete;

 private:
  bool is_watched_;
};

/// Visits the defined tensors of an argument or a result, also those in a list.
template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const auto& item : value.toListRef()) for_each_tensor(item, visit);
  } else if (value.isTensor() && value.toTensor().defined()) {
    visit(value.toTensor());
  }
}

}  // namespace thaw::detail
