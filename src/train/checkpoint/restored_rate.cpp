#include "train/checkpoint/restored_rate.h"

#include <cmath>
#include <map>
#include <mutex>

#include <torch/optim.h>

namespace thaw::detail {
namespace {

using torch::optim::OptimizerOptions;

/// What a backward pass or a step changes.
std::vector<int64_t> signs_of_training(const std::vector<at::Tensor>& parameters) {
  std::vector<int64_t> signs;
  for (const auto& parameter : parameters) {
    signs.push_back(parameter._version());
    signs.push_back(parameter.grad().defined() ? parameter.grad()._version() : -1);
  }
  return signs;
}

/// Lasts from the load until the rate has been set by something other than a replay.
struct RestoredRate {
  enum class Replay { possible, begun, past_first_decay, impossible };

  double programs = 0;
  double restored = 0;
  Replay replay = Replay::possible;
  std::vector<at::Tensor> parameters;
  std::vector<int64_t> signs = signs_of_training(parameters);

  bool has_trained() const { return signs_of_training(parameters) != signs; }

  /// Corrects a rate that is about to be set. False if there is nothing more to watch for.
  bool correct(double& rate) {
    if (replay == Replay::impossible || has_trained()) return false;
    if (replay == Replay::possible) {
      replay = Replay::begun;
      return rate == restored;
    }
    if (replay == Replay::begun) {
      if (rate == restored) return true;
      rate = programs * (rate / restored);
      replay = Replay::past_first_decay;
    }
    if (std::abs(rate - restored) > 1e-12 * restored) return true;
    rate = restored;  // To the last bit.
    return false;
  }
};

/// Beside the options rather than in them: see watch_in_place.
struct RestoredRates {
  static RestoredRates& get() {
    static auto* const rates = new RestoredRates;  // Outlives static optimizers.
    return *rates;
  }

  void forget(const OptimizerOptions* options) {
    const std::lock_guard lock(mutex);
    by_options.erase(options);
  }

  std::mutex mutex;
  std::map<const OptimizerOptions*, RestoredRate> by_options;
};

template <class Options>
struct WatchedOptions final : Options {
  explicit WatchedOptions(const Options& options) : Options(options) {}
  ~WatchedOptions() override { RestoredRates::get().forget(this); }

  void set_lr(double rate) override {
    auto& [mutex, by_options] = RestoredRates::get();
    const std::lock_guard lock(mutex);
    const auto found = by_options.find(this);
    if (found != by_options.end() && !found->second.correct(rate)) by_options.erase(found);
    Options::set_lr(rate);
  }
};

/// A virtual set_lr is all that a scheduler calls. Programs keep references to their options, so
/// the subclass is made in the same memory, and can have no members.
template <class Options>
bool watch_in_place(OptimizerOptions& options) {
  static_assert(sizeof(WatchedOptions<Options>) == sizeof(Options));
  if (typeid(options) != typeid(Options)) return typeid(options) == typeid(WatchedOptions<Options>);
  auto* const stock = static_cast<Options*>(&options);
  const Options copy = *stock;
  std::destroy_at(stock);
  new (stock) WatchedOptions<Options>(copy);
  return true;
}

}  // namespace

void restore_rate(torch::optim::OptimizerParamGroup& group, double rate, bool may_be_replayed) {
  using namespace torch::optim;
  const double programs = programs_rate(group.options());
  set_absolute_rate(group.options(), rate);
  if (rate == programs || rate <= 0) return;
  const auto watch = [&]<class... Kinds>() {
    return (watch_in_place<Kinds>(group.options()) || ...);
  };
  if (!watch.operator()<SGDOptions, AdagradOptions, RMSpropOptions, AdamOptions,
                        torch::optim::AdamWOptions>()) {
    return;
  }
  using Replay = RestoredRate::Replay;
  auto& [mutex, by_options] = RestoredRates::get();
  const std::lock_guard lock(mutex);
  by_options[&group.options()] = {.programs = programs,
                                  .restored = rate,
                                  .replay = may_be_replayed ? Replay::possible : Replay::impossible,
                                  .parameters = group.params()};
}

double programs_rate(const OptimizerOptions& options) {
  auto& [mutex, by_options] = RestoredRates::get();
  const std::lock_guard lock(mutex);
  const auto found = by_options.find(&options);
  const bool just_restored = found != by_options.end() &&
                             found->second.restored == options.get_lr() &&
                             !found->second.has_trained();
  return just_restored ? found->second.programs : options.get_lr();
}

void set_absolute_rate(OptimizerOptions& options, double rate) {
  RestoredRates::get().forget(&options);
  options.set_lr(rate);
}

}  // namespace thaw::detail
