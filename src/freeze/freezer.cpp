#include <algorithm>
#include <array>
#include <functional>
#include <iomanip>

#include <thaw/core/tree.h>
#include <thaw/freeze/freezer.h>

#include "compat/tree_digest.h"
#include "core/adapter.h"
#include "core/messages.h"
#include "core/trainable.h"
#include "freeze/mode_guard.h"
#include "freeze/modes.h"
#include "freeze/plan.h"
#include "freeze/plateau.h"
#include "freeze/scoped_parameters.h"
#include "freeze/traced_modes.h"

namespace thaw {
namespace {

using detail::concat;
using detail::is_trainable;
using detail::ScopedParameters;
using detail::set_trainable;
using detail::with_commas;

template <class Counts>
int64_t count_values(const std::vector<at::Tensor>& tensors, Counts counts) {
  int64_t count = 0;
  for (const auto& tensor : tensors) count += counts(tensor) ? tensor.numel() : 0;
  return count;
}

/// No schedule moves the base of an adapter.
bool follows_schedule(const at::Tensor& parameter) { return !detail::is_adapter_base(parameter); }

std::string describe_size(const FreezeGroup& group) {
  return with_commas(count_values(group.parameters, follows_schedule));
}

bool is_frozen_at(const FreezeGroup& group, int64_t step) {
  return std::ranges::none_of(group.windows, [&](const auto& w) { return w.contains(step); });
}

std::string describe_windows(const FreezeGroup& group) {
  if (group.windows.empty()) {
    if (group.is_automatic && !group.parameters.empty()) return "if needed";
    return group.phase == 0 ? "never" : concat("after plateau ", group.phase);
  }
  std::string text;
  for (const auto& [begin, end] : group.windows) {
    if (!text.empty()) text += ", ";
    text += end == never ? concat("from step ", begin) : concat("steps ", begin, " to ", end - 1);
  }
  return text;
}

std::shared_ptr<const detail::ScheduleRules> automatic_rules(const Selector& layers,
                                                             detail::ScheduleRules overrides) {
  overrides.list.emplace(overrides.list.begin(),
                         detail::GradualRule{layers, true, {.start = never}, true});
  if (std::ranges::any_of(overrides.list, [](const detail::ScheduleRule& rule) {
        return std::holds_alternative<detail::PlateauRule>(rule);
      })) {
    detail::fail("AutoFreezer", "`overrides` cannot have an on_plateau rule.");
  }
  return std::make_shared<detail::ScheduleRules>(std::move(overrides));
}

}  // namespace

class Freezer::Impl : public detail::Lifetime {
 public:
  Impl(std::string_view caller, const std::vector<NamedModule>& modules,
       std::shared_ptr<const detail::ScheduleRules> rules, const FreezeOptions& options,
       LogLevel level)
      : rules_(std::move(rules)),
        model_(modules.front().module),
        tree_(detail::tree_digest(modules.front().module)),
        plan_(caller, modules, *rules_, options),
        modes_(caller, modules, options),
        plateau_(*rules_),
        level_(level) {
    std::vector<bool> ever_frozen;
    ever_frozen.reserve(plan_.groups.size());
    for (const auto& group : plan_.groups) {
      ever_frozen.push_back(group.windows != std::vector<StepWindow>{{0, never}});
    }
    const auto frozen = plan_.frozen_modules(ever_frozen);
    for (size_t i = 0; i < modules.size(); ++i) {
      if (frozen[i]) detail::check_mode_can_be_held(caller, modules[i], options);
    }
  }

  ~Impl() { release(); }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  bool apply(int64_t step) {
    if (step < 0 || step == never) {
      detail::fail("Freezer::apply", "the step must be a count from 0, not ", step, ".");
    }
    check_same_tree();
    if (plateau_.begin_due_phases(step)) open_phase_windows();
    if (step_ && !scoped_) check_no_scope_undoes(step);
    check_no_redirected_table_thaws(step);
    return go_to(step);
  }

  /// Checks nothing.
  bool go_to(int64_t step) {
    const bool first = !std::exchange(step_, step);
    if (first) remember_flags();
    bool changed = false;
    for (size_t i = 0; i < plan_.groups.size(); ++i) {
      const bool frozen = is_frozen_at(plan_.groups[i], step);
      if (!first && frozen == frozen_[i]) continue;
      frozen_[i] = frozen;
      changed |= set_group(plan_.groups[i], frozen, step) || !first;
    }
    if (first || changed) {
      modes_.hold(plan_.frozen_modules(frozen_));
    } else {
      modes_.reassert();
    }
    return changed;
  }

  /// Puts back what the first apply found, and returns the step of the latest one.
  std::optional<int64_t> release() {
    if (!step_) return std::nullopt;
    for (const auto& [parameter, trainable] : found_) set_trainable(parameter, trainable);
    found_.clear();
    if (scoped_) scoped_->give_gradients_back();
    modes_.hold(plan_.frozen_modules(std::vector<bool>(frozen_.size(), false)));
    return std::exchange(step_, std::nullopt);
  }

  void become_scope(const std::vector<NamedModule>& modules) {
    scoped_.emplace(plan_.groups);
    apply(0);
    mode_guard_ = detail::guard_modes(modes_, modules);
  }

  Commit prepare_load(std::string_view caller, std::string_view state) {
    detail::PlateauProgress loaded = plateau_;
    loaded.load(caller, state);
    return [this, loaded] {
      plateau_ = loaded;
      open_phase_windows();
    };
  }

  detail::FreezePlan& plan() { return plan_; }
  detail::PlateauProgress& plateau() { return plateau_; }

 private:
  void check_same_tree() {
    const ModuleRef* model = model_.get();
    const uint64_t tree = model != nullptr ? detail::tree_digest(*model) : tree_;
    if (tree == tree_) return;
    const auto check = [&](const std::string& path, bool is_known) {
      if (is_known || !rules_->covers(path)) return;
      detail::fail(
          "Freezer::apply", detail::quote(path), " was added or replaced after the ",
          "Freezer was made, so the rule that names it would miss it. Make a new Freezer.");
    };
    for (const auto& [path, module] : named_modules(*model)) check(path, modes_.knows(module));
    for (const auto& [name, tensor] : named_parameters(*model)) check(name, plan_.knows(tensor));
    tree_ = tree;
  }

  void check_no_redirected_table_thaws(int64_t step) const {
    for (size_t i = 0; i < plan_.groups.size(); ++i) {
      const FreezeGroup& group = plan_.groups[i];
      const bool was_frozen = step_ ? frozen_[i] : is_frozen_at(group, 0);
      if (!was_frozen || is_frozen_at(group, step)) continue;
      if (std::ranges::none_of(group.parameters, detail::GradientRedirect::of)) continue;
      detail::fail("Freezer::apply", detail::quote(group.name), " thaws at step ", step,
                   ", but a TrainableTokens takes the gradient of its table. Destroy that first.");
    }
  }

  void check_no_scope_undoes(int64_t step) const {
    for (size_t i = 0; i < plan_.groups.size(); ++i) {
      const FreezeGroup& group = plan_.groups[i];
      if (is_frozen_at(group, step) == frozen_[i]) continue;
      if (std::ranges::none_of(group.parameters, ScopedParameters::includes)) continue;
      detail::fail("Freezer::apply", detail::quote(group.name), " changes at step ", step,
                   ", but a thaw::freeze scope holds it and would undo that. End the scope first.");
    }
  }

  void remember_flags() {
    frozen_.resize(plan_.groups.size());
    if (scoped_) scoped_->keep_gradients();
    for (const auto& group : plan_.groups) {
      for (const auto& tensor : group.parameters) found_.emplace_back(tensor, is_trainable(tensor));
    }
  }

  void open_phase_windows() {
    for (auto& group : plan_.groups) {
      if (group.phase == 0) continue;
      group.windows.clear();
      if (const auto start = plateau_.start_of(group.phase)) group.windows.push_back({*start});
    }
  }

  /// Returns whether any parameter was otherwise before.
  bool set_group(const FreezeGroup& group, bool frozen, int64_t step) const {
    bool changed = false;
    for (const auto& parameter : group.parameters) {
      changed |= follows_schedule(parameter) && is_trainable(parameter) == frozen;
      set_trainable(parameter, !frozen);
    }
    if (changed) {
      detail::log(level_, "step ", step, frozen ? ": froze " : ": thawed ",
                  detail::quote(group.name), " (", describe_size(group), " parameters)");
    }
    return changed;
  }

  std::shared_ptr<const detail::ScheduleRules> rules_;
  detail::WeakModule model_;
  uint64_t tree_;
  detail::FreezePlan plan_;
  detail::ModeSwitch modes_;
  detail::PlateauProgress plateau_;
  LogLevel level_;
  std::optional<int64_t> step_;  // Of the latest apply.
  std::optional<ScopedParameters> scoped_;
  std::shared_ptr<void> mode_guard_;
  std::vector<bool> frozen_;
  std::vector<std::pair<at::Tensor, bool>> found_;
};

Freezer::Freezer(const ModuleRef& model, const FreezeSchedule& schedule,
                 const FreezeOptions& options)
    : impl_(std::make_unique<Impl>("Freezer", named_modules(model), schedule.rules_, options,
                                   LogLevel::info)) {}

Freezer::Freezer(const ModuleRef& model, const Selector& layers, const FreezeSchedule& overrides,
                 const FreezeOptions& options)
    : impl_(std::make_unique<Impl>("AutoFreezer", named_modules(model),
                                   automatic_rules(layers, *overrides.rules_), options,
                                   LogLevel::info)) {}

Freezer::Freezer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Freezer::~Freezer() = default;
Freezer::Freezer(Freezer&&) noexcept = default;

Freezer& Freezer::operator=(Freezer&& other) noexcept {
  // The newcomer found the model as this one had left it, so it steps back while this one ends.
  auto incoming = std::move(other.impl_);
  const auto step = incoming && impl_ ? incoming->release() : std::nullopt;
  impl_ = std::move(incoming);
  if (step) impl_->go_to(*step);
  Stateful::operator=(std::move(other));
  return *this;
}

Freezer::Impl& Freezer::impl() const {
  if (!impl_) detail::fail("Freezer", "this one has been moved from.");
  return *impl_;
}

bool Freezer::apply(int64_t step) { return impl().apply(step); }
bool Freezer::report(double metric) { return impl().plateau().report(metric); }
std::string Freezer::state() const { return impl().plateau().save(); }
const std::vector<FreezeGroup>& Freezer::groups() const { return impl().plan().groups; }
std::vector<FreezeGroup>& Freezer::editable_groups() { return impl().plan().groups; }

std::weak_ptr<const void> Freezer::groups_lifetime() const { return watch_lifetime(impl()); }

Stateful::Commit Freezer::prepare_state(std::string_view caller, std::string_view state) {
  return impl().prepare_load(caller, state);
}

void Freezer::load_state(std::string_view state) { prepare_state("Freezer::load_state", state)(); }

StateDict Freezer::state_dict() const {
  StateDict saved;
  saved.metadata()["state"] = state();
  return saved;
}

Stateful::Commit Freezer::prepare_load(const StateDict& saved) {
  constexpr auto caller = "Freezer::prepare_load";
  if (!saved.metadata().contains("state")) detail::fail(caller, "this is not a Freezer's state.");
  return prepare_state(caller, saved.metadata().at("state"));
}

std::string Freezer::table() const {
  std::vector<std::array<std::string, 3>> rows = {{"group", "parameters", "trains"}};
  for (const auto& group : groups()) {
    rows.push_back({group.name.empty() ? "(the model)" : group.name, describe_size(group),
                    describe_windows(group)});
  }
  const auto& others = impl().plan().others;
  const int64_t training = count_values(others, is_trainable);
  int64_t fixed = count_values(others, std::not_fn(is_trainable));
  for (const auto& group : groups()) {
    fixed += count_values(group.parameters, detail::is_adapter_base);
  }
  if (training > 0) rows.push_back({"(the rest)", with_commas(training), "always"});
  if (fixed > 0) rows.push_back({"(frozen already)", with_commas(fixed), "never"});

  const auto width = [&](size_t column) {
    size_t widest = 0;
    for (const auto& row : rows) widest = std::max(widest, row[column].size());
    return std::setw(static_cast<int>(widest));
  };
  const auto name_width = width(0);
  const auto count_width = width(1);
  std::string text;
  for (const auto& [name, count, when] : rows) {
    text +=
        concat(std::left, name_width, name, "  ", std::right, count_width, count, "  ", when, "\n");
  }
  return text;
}

Freezer freeze(const ModuleRef& model, const Selector& select, const FreezeOptions& options) {
  const auto rules = std::make_shared<detail::ScheduleRules>(
      detail::ScheduleRules{.list = {FreezeRule(select, never)}});
  // A scope may open on every step, so it does not log at the usual level.
  const auto modules = named_modules(model);
  Freezer freezer(
      std::make_unique<Freezer::Impl>("freeze", modules, rules, options, LogLevel::debug));
  freezer.impl().become_scope(modules);
  return freezer;
}

}  // namespace thaw
