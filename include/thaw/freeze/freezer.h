// Freezing parts of a model, by schedule or for a scope.
//
// A frozen parameter has no gradient, so that an optimizer leaves it and its state alone. A module
// whose parameters are all frozen also keeps its running statistics and runs without dropout.
//
// A Freezer shares the model's parameters, as an optimizer does, but does not own the model and may
// outlive it. Use it from one thread, between forwards.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/core/stateful.h>
#include <thaw/freeze/schedule.h>

namespace thaw {

struct FreezeOptions {
  /// Norm layers are left alone: their parameters train and their statistics move.
  bool train_norms = false;
  /// Biases are left alone.
  bool train_biases = false;
  /// Dropout stays on in frozen modules.
  bool keep_dropout = false;
  /// Frozen norm layers go on using and recording the statistics of each batch.
  bool update_statistics = false;
  /// Dropout and statistics are switched off through eval mode. Name here any module of yours that
  /// computes something else in that mode: it keeps the model's mode, though its children do not.
  std::optional<Selector> keep_mode;
};

/// Parameters that freeze and thaw together.
struct FreezeGroup {
  /// The selector of its rule, or the paths of its layers.
  std::string name;
  std::vector<at::Tensor> parameters;
  /// When it trains. Empty if it never does, or if its phase has not begun.
  std::vector<StepWindow> windows;
  /// Its place in an on_plateau rule, from 1. Otherwise 0.
  int64_t phase = 0;
  /// Whether it is a layer of an AutoFreezer, which sets its windows as the run goes.
  bool is_automatic = false;
  /// From each of these steps on, an LrScheduler multiplies the group's rates by that number.
  std::map<int64_t, double> rate_scales;
};

/// Applies a FreezeSchedule to a model, and undoes it when it is destroyed.
class THAW_API_NODISCARD Freezer : public Stateful {
 public:
  /// Checks the schedule against the model, which stays as it is until the first apply.
  Freezer(const ModuleRef& model, const FreezeSchedule& schedule,
          const FreezeOptions& options = {});
  /// Puts back the flags and modes that it found. A model that has since been put in eval mode
  /// stays in it. A scope also gives back the gradients that it found.
  ~Freezer() override;
  Freezer(Freezer&&) noexcept;
  Freezer& operator=(Freezer&&) noexcept;

  /// Makes the frozen set that of `step`, whichever steps came before. Call it once a step, after
  /// any model.train() and before the forward. Logs each change, and returns whether there was one.
  virtual bool apply(int64_t step);

  /// Gives an on_plateau rule a validation result. Returns whether that ended a phase, in which
  /// case the next one begins at the next apply. Without such a rule it does nothing.
  virtual bool report(double metric);

  /// What a run must save beside its step, as JSON: the progress of an on_plateau rule.
  virtual std::string state() const;
  /// Takes effect at the next apply.
  void load_state(std::string_view state);
  /// The same for a checkpoint, as the text "state".
  StateDict state_dict() const override;
  Commit prepare_load(const StateDict& saved) override;

  /// In the order of the rules. The list is fixed, but for when a phase or an automatic layer
  /// trains.
  const std::vector<FreezeGroup>& groups() const;
  /// One line for each group, with its parameter count and the steps at which it trains.
  std::string table() const;

 private:
  friend class AutoFreezer;
  friend Freezer freeze(const ModuleRef&, const Selector&, const FreezeOptions&);
  friend class LrScheduler;
  class Impl;
  explicit Freezer(std::unique_ptr<Impl> impl);
  /// Each of `layers` is an automatic group, the top one first, unless `overrides` claims it.
  Freezer(const ModuleRef& model, const Selector& layers, const FreezeSchedule& overrides,
          const FreezeOptions& options);
  Impl& impl() const;
  std::vector<FreezeGroup>& editable_groups();
  virtual Commit prepare_state(std::string_view caller, std::string_view state);
  /// Expires with what groups() returns.
  std::weak_ptr<const void> groups_lifetime() const;

  std::unique_ptr<Impl> impl_;
};

/// Freezes now, until the result is destroyed: `const auto frozen = thaw::freeze(model, "body");`
THAW_API Freezer freeze(const ModuleRef& model, const Selector& select = "*",
                        const FreezeOptions& options = {});

}  // namespace thaw
