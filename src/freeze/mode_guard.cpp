#include "freeze/mode_guard.h"

#include "compat/interceptor.h"
#include "compat/tensor.h"
#include "core/layer_kind.h"

namespace thaw::detail {
namespace {

struct GuardedModes {
  ModeSwitch& modes;
  /// The norms that are held, by their running mean.
  std::unordered_map<const void*, WeakModule> norms;
  std::shared_ptr<void> interception;
};

thread_local std::vector<std::weak_ptr<GuardedModes>> guarded_modes;

class ModeStage final : public InterceptorStage {
 public:
  Product wants_product(const at::Tensor& /*x*/, const at::Tensor& /*weight*/,
                        int64_t /*columns*/) const override {
    put_back();
    return Product::unwanted;
  }

  bool wants(Operator op, ArgumentsRef arguments) const override {
    const bool is_norm = op == Operator::batch_norm || op == Operator::instance_norm;
    if (is_norm && arguments[uses_batch].toBool() && find_norm(arguments)) return true;
    put_back();
    return false;
  }

  Results run(Operator op, Arguments arguments, const RestOfChain& rest) const override {
    const auto [guard, norm] = find_norm(arguments).value();
    guard->modes.reassert();
    const StateDict buffers = named_buffers(norm, false);
    if (const auto* count = buffers.find("num_batches_tracked");
        count && op == Operator::batch_norm) {
      count->sub_(1);  // The layer has counted this batch already.
    }
    arguments[uses_batch] = false;
    return rest(std::move(arguments));
  }

 private:
  static constexpr int running_mean = 3, uses_batch = 5;

  static void put_back() {
    for (const auto& weak : guarded_modes) {
      if (const auto guard = weak.lock(); guard && guard->modes.seems_released())
        guard->modes.reassert();
    }
  }

  static std::optional<std::pair<std::shared_ptr<GuardedModes>, ModuleRef>> find_norm(
      ArgumentsRef arguments) {
    for (const auto& weak : guarded_modes) {
      const auto guard = weak.lock();
      if (!guard) continue;
      const auto found = guard->norms.find(identity_of(tensor_at(arguments, running_mean)));
      if (found != guard->norms.end() && found->second.get())
        return {{guard, *found->second.get()}};
    }
    return std::nullopt;
  }
};

}  // namespace

std::shared_ptr<void> guard_modes(ModeSwitch& modes, const std::vector<NamedModule>& modules) {
  static const auto* const stage = new ModeStage;
  const auto guard = std::make_shared<GuardedModes>(GuardedModes{modes});
  for (const auto& [_, module] : modules) {
    if (module.eager() == nullptr || !modes.holds_in_eval(module) || !is_norm_layer(module))
      continue;
    const StateDict buffers = named_buffers(module, false);
    if (const auto* mean = buffers.find("running_mean"))
      guard->norms.emplace(identity_of(*mean), module);
  }
  guard->interception = intercept("freeze", InterceptorStage::Place::modes, *stage);
  std::erase_if(guarded_modes, [](const auto& weak) { return weak.expired(); });
  guarded_modes.push_back(guard);
  return guard;
}

}  // namespace thaw::detail
