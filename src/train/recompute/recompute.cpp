#include <mutex>

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <thaw/core/device.h>
#include <thaw/train/recompute.h>

#include "core/autocast_state.h"
#include "core/messages.h"
#include "hooks/around.h"
#include "hooks/replay.h"
#include "random/tape.h"
#include "train/recompute/outside_tensors.h"
#include "train/recompute/saved_tensors.h"

namespace thaw {
namespace detail {
namespace {

/// One call of a block. The first run builds the real autograd graph, whose saved tensors are then
/// dropped. The second run builds a graph that is thrown away, after its saved tensors have filled
/// the gaps. The nodes of the real graph own this object.
class RecomputedCall : public std::enable_shared_from_this<RecomputedCall> {
 public:
  void run_first(const std::function<void()>& first, std::function<void()> again) {
    const auto refill = [self = shared_from_this()] { self->refill(); };
    SavedTensors saved;
    stage_was_cached() = false;
    random_ = RngTape::record(
        [&] { outside_ = OutsideTensors::watch([&] { saved = catch_saved(first, refill); }); });
    if (stage_was_cached() && !saved.empty()) {
      fail("recompute", "the block holds both layers that train and stages of a FrozenCache, ",
           "which backward could not run again. Recompute those layers one by one instead.");
    }
    for (const auto& tensor : saved) {
      gaps_.push_back({tensor, describe(*tensor)});
      tensor->value.reset();
    }
    again_ = std::move(again);
  }

 private:
  struct Description {
    at::DimVector shape;
    at::ScalarType dtype;
    at::Device device;
    int64_t version;

    bool operator==(const Description&) const = default;
  };

  struct Gap {
    std::weak_ptr<SavedTensor> tensor;
    Description description;
  };

  static Description describe(const SavedTensor& saved) {
    const auto& value = saved.value;
    return {at::DimVector(value.sizes()), value.scalar_type(), value.device(), saved.version};
  }

  static SavedTensors catch_saved(const std::function<void()>& run,
                                  const std::function<void()>& before_use) {
    // TorchScript rewrites a graph after its first runs, and with it what the graph saves.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    return catch_saved_tensors(run, before_use);
  }

  SavedTensors run_again() const {
    const c10::AutoGradMode gradients(true);
    const AutocastStateScope autocast(autocast_);
    const DeviceScope device(device_);
    const ReplayScope quiet;
    SavedTensors saved;
    random_.replay([&] { outside_.replay([&] { saved = catch_saved(again_, nullptr); }); });
    return saved;
  }

  void refill() {
    const std::lock_guard lock(mutex_);
    if (!again_) return;  // Done already, or the first run takes a gradient itself.
    const auto saved = run_again();
    const auto same = [](const Gap& gap, const auto& tensor) {
      return gap.description == describe(*tensor);
    };
    if (!std::ranges::equal(gaps_, saved, same)) {
      fail("recompute", "the block ran differently the second time: it saved ", gaps_.size(),
           " tensors, then ", saved.size(), saved.size() == gaps_.size() ? " unlike those" : "",
           ". Its mode, hooks and frozen parameters, and whatever it captures by reference, must ",
           "not change before the backward pass.");
    }
    for (size_t i = 0; i < gaps_.size(); ++i) {
      if (const auto tensor = gaps_[i].tensor.lock()) tensor->value = saved[i]->value;
    }
    again_ = nullptr;
  }

  std::mutex mutex_;
  std::function<void()> again_;
  std::vector<Gap> gaps_;
  RngTape random_;
  OutsideTensors outside_;
  AutocastState autocast_ = AutocastState::capture();
  at::Device device_ = current_device();
};

}  // namespace

void run_recomputed(const std::function<void()>& first, std::function<void()> again) {
  // Without gradients nothing is saved, and an enclosing block drops this one's tensors too.
  if (!c10::GradMode::is_enabled() || is_catching_saved_tensors()) return first();
  std::make_shared<RecomputedCall>()->run_first(first, std::move(again));
}

}  // namespace detail

HookHandle recompute_modules(const ModuleRef& model, const Selector& selector) {
  return detail::add_around_hook(
      "recompute_modules", model, selector,
      [](const Call& call, const Next& next) { return recompute(next, call.inputs()); });
}

}  // namespace thaw
