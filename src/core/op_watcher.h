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

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// The arguments of an operator, inside a callback at its start.
c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call);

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
