#include <mutex>

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <thaw/core/device.h>
#include <thaw/ops/linear.h>
#include <thaw/recompute/recompute.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/interceptor.h"
#include "compat/saved_tensors.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "hooks/around.h"
#include "hooks/replay.h"
#include "random/recording.h"
#include "recompute/fingerprint.h"
#include "recompute/module_modes.h"
#include "recompute/outside_tensors.h"

namespace thaw {
namespace detail {
namespace {

/// One call of a block. The first run builds the real autograd graph, whose saved tensors are then
/// dropped. The second run builds a graph that is thrown away, after its saved tensors have filled
/// the gaps. The nodes of the real graph own this object.
class RecomputedCall : public std::enable_shared_from_this<RecomputedCall> {
 public:
  void run_first(RecomputedBlock block) {
    for (const auto& input : block.inputs) inputs_.emplace_back(input);
    if (block.module) modes_ = ModuleModes(*block.module);
    const auto refill = [self = shared_from_this()] { self->refill(); };
    Tensors outputs;
    SavedTensors saved;
    const auto run = [&] {
      saved = catch_saved([&] { outputs = block.first(block.inputs); }, refill);
    };
    hooks_ = HookRecording::record([&] {
      random_ = RngRecording::record([&] { outside_ = OutsideTensors::watch(block.inputs, run); });
    });
    if (saved.empty()) return;
    for (auto& input : inputs_) input.let_go_if_written();
    fingerprint_ = fingerprint_of(outputs, saved);
    for (const auto& tensor : saved) {
      gaps_.push_back({tensor, describe(*tensor)});
      tensor->value.reset();
    }
    again_ = std::move(block.again);
  }

 private:
  /// One that the block writes to joins the block's graph, so it is kept off that graph, and the
  /// replay writes to a copy.
  class Input {
   public:
    explicit Input(at::Tensor tensor)
        : tensor_(std::move(tensor)),
          version_(version_of(tensor_)),
          required_grad_(tensor_.defined() && tensor_.requires_grad()) {}

    void let_go_if_written() {
      is_written_ = version_of(tensor_) != version_ && tensor_.grad_fn();
      if (is_written_) tensor_ = tensor_.tensor_data();
    }

    at::Tensor for_replay() const {
      return is_written_ ? tensor_.detach().set_requires_grad(required_grad_).clone() : tensor_;
    }

   private:
    at::Tensor tensor_;
    int64_t version_;
    bool required_grad_;
    bool is_written_ = false;
  };

  struct Description {
    at::DimVector shape;
    at::ScalarType dtype;
    at::Device device;

    bool operator==(const Description&) const = default;
  };

  struct Gap {
    std::weak_ptr<SavedTensor> tensor;
    Description description;
  };

  static Description describe(const SavedTensor& saved) {
    const auto& value = saved.value;
    return {at::DimVector(value.sizes()), value.scalar_type(), value.device()};
  }

  /// Of the result and of what was saved. Some operators save scratch space that they do not fill,
  /// so a saved tensor without a gradient counts only if the result shows none that has one.
  static Fingerprint fingerprint_of(Tensors outputs, const SavedTensors& saved) {
    std::erase_if(outputs, [](const auto& t) { return !t.defined() || !t.requires_grad(); });
    Tensors sampled;
    for (const auto& tensor : saved) {
      if (tensor->has_gradient || (outputs.empty() && tensor->value.is_floating_point())) {
        sampled.push_back(tensor->value);
      }
    }
    return {outputs, sampled};
  }

  static SavedTensors catch_saved(const std::function<void()>& run,
                                  const std::function<void()>& before_use) {
    // TorchScript rewrites a graph after its first runs, and with it what the graph saves.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    return catch_saved_tensors(run, before_use, is_looking);
  }

  /// Puts in force all that the first run had.
  void as_at_first(const std::function<void()>& code) const {
    const c10::AutoGradMode gradients(true);
    const AutocastStateScope autocast(autocast_);
    const DeviceScope device(device_);
    const ChainScope chain(chain_);
    const ops::ExactRowsScope rows(exact_rows_);
    const auto put_back =
        c10::make_scope_exit([present = modes_.exchange()] { present.exchange(); });
    hooks_.replay([&] { random_.replay([&] { outside_.replay(code); }); });
  }

  void check_same(const Tensors& outputs, const SavedTensors& saved) const {
    const auto same = [](const Gap& gap, const auto& tensor) {
      return gap.description == describe(*tensor);
    };
    const bool saved_the_same = std::ranges::equal(gaps_, saved, same);
    if (saved_the_same && fingerprint_.matches(fingerprint_of(outputs, saved))) return;
    fail("recompute", "the block ran differently the second time: ",
         saved_the_same ? "it gave another result" : "it saved other tensors",
         ". Its weights and members, and whatever it or its hooks capture by reference, must not ",
         "change before the backward pass, and its random numbers must be libtorch's.");
  }

  void refill() {
    const std::lock_guard lock(mutex_);
    if (!again_) return;  // Done already, or the first run takes a gradient itself.
    SavedTensors saved;
    as_at_first([&] {
      Tensors inputs;
      for (const auto& input : inputs_) inputs.push_back(input.for_replay());
      Tensors outputs;
      saved = catch_saved([&] { outputs = again_(inputs); }, nullptr);
      check_same(outputs, saved);
    });
    for (size_t i = 0; i < gaps_.size(); ++i) {
      if (const auto tensor = gaps_[i].tensor.lock()) *tensor = *saved[i];
    }
    again_ = nullptr;
    inputs_.clear();
    hooks_ = {};
  }

  std::mutex mutex_;
  RecomputedBlock::Run again_;
  std::vector<Input> inputs_;
  Fingerprint fingerprint_;
  HookRecording hooks_;
  ModuleModes modes_;
  std::vector<Gap> gaps_;
  RngRecording random_;
  OutsideTensors outside_;
  AutocastState autocast_ = AutocastState::capture();
  at::Device device_ = current_device();
  Chain chain_ = Chain::capture();
  bool exact_rows_ = ops::ExactRowsScope::is_active();
};

}  // namespace

void run_recomputed(RecomputedBlock block) {
  // Without gradients nothing is saved, and an enclosing block drops this one's tensors too.
  if (!c10::GradMode::is_enabled() || is_catching_saved_tensors() || is_tracing()) {
    block.first(block.inputs);
    return;
  }
  std::make_shared<RecomputedCall>()->run_first(std::move(block));
}

}  // namespace detail

HookHandle recompute_modules(const ModuleRef& model, const Selector& selector) {
  constexpr auto caller = "recompute_modules";
  const auto warned = std::make_shared<std::once_flag>();
  const auto hook = [warned](const Call& call, const Next& next) {
    if (detail::invocation_of(next).takes_mutable_reference()) {
      std::call_once(*warned, [&] {
        detail::log(LogLevel::warning, detail::describe_module(call.name()), " is not recomputed, ",
                    "since its forward takes a reference that is not const.");
      });
      return next(call.inputs());
    }
    Tensors outputs;
    detail::run_recomputed({.inputs = call.inputs(),
                            .first = [&](const Tensors& inputs) { return outputs = next(inputs); },
                            .again = next,
                            .module = call.module_ref()});
    return outputs;
  };
  return detail::add_around_hook(caller, model, selector, hook, {}, /*is_incidental=*/true);
}

}  // namespace thaw
