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

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// Sees the operators of the thread that starts it, at any depth. A thread has one at a time.
class THAW_API OpListener {
 public:
  virtual ~OpListener();
  /// Both on that thread, and any number of times.
  void start();
  void stop();

 private:
  /// Whether to be told of its end. The operators until then go unseen.
  virtual bool begin(std::string_view name, c10::ArrayRef<const c10::IValue> inputs) = 0;
  virtual void end(const std::vector<c10::IValue>& outputs) = 0;

  at::CallbackHandle callback_ = at::INVALID_CALLBACK_HANDLE;
  bool is_inside_ = false;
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
