#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include <thaw/core/tree.h>
#include <thaw/train/ema.h>

#include "compat/step_operators.h"
#include "compat/swapped.h"
#include "compat/tensor.h"
#include "core/digest.h"
#include "core/identity.h"
#include "core/messages.h"
#include "train/optim/load_count.h"

namespace thaw {
namespace {

using detail::fail;
using detail::quote;

constexpr auto updates_key = "updates";

/// What an Ema keeps of one model.
struct KeptTensors {
  KeptTensors(const ModuleRef& model, const Selector& select)
      : parameters(select.text() == "*" ? named_parameters(model)
                                        : select_parameters(model, select)),
        all(parameters) {
    for (const auto& [name, buffer] : named_buffers(model)) all.insert(name, buffer);
  }

  StateDict parameters;
  StateDict all;
};

void check_same_shapes(std::string_view caller, const StateDict& first, std::string_view first_is,
                       const StateDict& second, std::string_view second_is) {
  for (const auto& [name, tensor] : first) {
    const auto* other = second.find(name);
    if (!other) fail(caller, first_is, " has ", quote(name), ", and ", second_is, " has not.");
    if (other->sizes() != tensor.sizes()) {
      fail(caller, quote(name), " is ", tensor.sizes(), " in ", first_is, " and ", other->sizes(),
           " in ", second_is, ".");
    }
  }
  if (second.size() != first.size()) check_same_shapes(caller, second, second_is, first, first_is);
}

/// Writes unless there is nothing to change, so that whatever was computed from `tensor` holds.
void copy_if_different(const at::Tensor& tensor, const at::Tensor& values) {
  if (!tensor.equal(values.to(tensor.options()))) tensor.copy_(values);
}

/// By its values, since libtorch's SGD does not count its writes.
uint64_t digest_of(const at::Tensor& weights) {
  return detail::Digest().add_sample(weights).value();
}

}  // namespace

struct Ema::Entry {
  bool is_averaged() const {
    return is_parameter && (weights.is_floating_point() || weights.is_complex());
  }

  /// The type to keep it in.
  at::ScalarType dtype() const {
    const at::ScalarType own = (target.defined() ? target : weights).scalar_type();
    return is_averaged() ? c10::promoteTypes(own, at::kFloat) : own;
  }

  /// Whether the target is of a narrower type, and so holds only the rounded average.
  bool target_is_apart() const { return target.defined() && !target.is_same(average); }

  /// Values that something else has written into the target, such as a load, are taken over.
  void follow_target() const {
    if (!target_is_apart()) return;
    const at::Tensor present = target.to(average.options());
    average.copy_(at::where(average.to(target.scalar_type()) == present, average, present));
  }

  void set(const at::Tensor& values) const {
    if (average.is_same(values)) return;  // A target may share layers with its model.
    if (detail::is_expanded(average)) return copy_if_different(average, values);
    average.copy_(values);
    if (target_is_apart()) target.copy_(average);
  }

  std::string name;
  at::Tensor weights;
  at::Tensor target;
  at::Tensor average;
  bool is_parameter;
};

Ema::Ema(const StoredModuleRef& model, const EmaOptions& options)
    : model_(model), options_(options) {
  start("Ema");
}

Ema::Ema(const StoredModuleRef& model, const StoredModuleRef& target, const EmaOptions& options)
    : model_(model), target_(target), options_(options) {
  if (model == target) fail("Ema", "the target is the model itself. Make a second one.");
  if (options.device) fail("Ema", "the average is kept in the target, so it takes no `device`.");
  start("Ema");
}

void Ema::start(std::string_view caller) {
  if (std::isnan(options_.decay) || options_.decay < 0 || options_.decay > 1) {
    fail(caller, "decay is ", options_.decay, ", but must be from 0 to 1.");
  }
  const KeptTensors own(model_, options_.select);
  const StateDict targets = target_ ? KeptTensors(*target_, options_.select).all : own.all;
  check_same_shapes(caller, own.all, "the model", targets, "the target");
  if (own.parameters.empty()) fail(caller, "the model has no parameters.");

  const c10::InferenceMode writable_later(false);
  std::map<detail::ViewIdentity, std::string> first_names;
  for (const auto& [name, weights] : own.all) {
    const auto [first, is_new] = first_names.emplace(targets.at(name), name);
    if (!is_new) {
      if (detail::ViewIdentity(weights) != detail::ViewIdentity(own.all.at(first->second))) {
        fail(caller, quote(first->second), " and ", quote(name),
             " are tied in the target, but not in the model.");
      }
      averages_.insert(name, averages_.at(first->second));
      continue;
    }
    const at::Tensor& place = targets.at(name);
    const Entry entry{
        .weights = weights, .target = place, .is_parameter = own.parameters.contains(name)};
    const auto kept_as =
        place.options().dtype(entry.dtype()).device(options_.device.value_or(place.device()));
    const bool is_in_target = target_ && entry.dtype() == place.scalar_type();
    averages_.insert(name, is_in_target ? place : at::empty_like(place.detach(), kept_as));
    distinct_.push_back(name);
  }
  copy_weights(caller);
}

void Ema::notice_loads(const Entry& first) {
  const std::pair now(detail::loads_into(first.weights),
                      target_ ? detail::loads_into(first.target) : 0);
  const auto before = std::exchange(loads_, now);
  if (!before || before->first == now.first || before->second != now.second) return;
  detail::log(LogLevel::warning,
              "A checkpoint was loaded into the model and not into its Ema, which ",
              "still averages the earlier weights. Give the Ema to the Checkpointer's `state`, or ",
              "call reset() after the load.");
}

void Ema::copy_weights(std::string_view caller) {
  const auto all = entries(caller);
  loads_.reset();
  notice_loads(all.front());
  const at::NoGradGuard no_grad;
  for (const auto& entry : all) entry.set(entry.weights);
  if (target_) {
    // Beyond the selection the two may differ, as where only the model has a head.
    const StateDict own = named_parameters(model_);
    for (const auto& [name, place] : named_parameters(*target_)) {
      const auto* weights = averages_.contains(name) ? nullptr : own.find(name);
      if (weights && weights->sizes() == place.sizes()) copy_if_different(place, *weights);
    }
  }
  detail::forget_autocast_casts();
}

std::vector<Ema::Entry> Ema::entries(std::string_view caller) const {
  if (distinct_.empty()) fail(caller, "this Ema has been moved from.");
  model_.check_alive(caller);
  const KeptTensors own(model_, options_.select);
  check_same_shapes(caller, own.all, "the model", averages_, "the average");
  for (const auto& [_, parameter] : own.parameters) detail::check_not_swapped(caller, parameter);
  StateDict targets;
  if (target_) {
    target_->check_alive(caller);
    targets = KeptTensors(*target_, options_.select).all;
    check_same_shapes(caller, targets, "the target", averages_, "the average");
  }

  std::vector<Entry> entries;
  entries.reserve(distinct_.size());
  for (const auto& name : distinct_) {
    const Entry& entry = entries.emplace_back(
        Entry{name, own.all.at(name), target_ ? targets.at(name) : at::Tensor(), averages_.at(name),
              own.parameters.contains(name)});
    if (entry.is_averaged() && entry.average.element_size() < 4) {
      fail(caller, quote(name), " of the target has been cast to ", entry.average.scalar_type(),
           ", in which an average would not move. Cast the target first, and then make the Ema.");
    }
  }
  return entries;
}

void Ema::update() {
  const auto all = entries("Ema::update");
  notice_loads(all.front());
  const auto count = static_cast<double>(++updates_);
  const double decay =
      options_.warmup ? std::min(options_.decay, (1 + count) / (10 + count)) : options_.decay;

  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> averages;
  std::vector<at::Tensor> values;
  for (const auto& entry : all) {
    if (entry.weights.is_same(entry.target)) continue;
    if (!entry.is_averaged() || decay == 0) {
      entry.set(entry.weights);
    } else if (!entry.target_is_apart() && entry.weights.dtype() == entry.average.dtype() &&
               entry.weights.device() == entry.average.device()) {
      averages.push_back(entry.average);
      values.push_back(entry.weights);
    } else {
      // One at a time, so that there is never a converted copy of the whole model.
      entry.follow_target();
      entry.average.lerp_(entry.weights.to(entry.average.options()), 1 - decay);
      if (entry.target_is_apart()) entry.target.copy_(entry.average);
    }
  }
  if (!averages.empty()) detail::move_all_towards(averages, values, 1 - decay);
  if (target_) detail::forget_autocast_casts();
}

void Ema::reset() {
  copy_weights("Ema::reset");
  updates_ = 0;
}

EmaScope Ema::swap_in() {
  const auto all = entries("Ema::swap_in");
  notice_loads(all.front());
  const at::NoGradGuard no_grad;
  std::vector<EmaScope::Original> originals;
  // All are copied before any is written, since some may be rows of others.
  for (const auto& entry : all) {
    const at::Tensor& weights = entry.weights;
    const bool stays = entry.is_parameter && !weights.requires_grad() &&
                       weights.equal(entry.average.to(weights.options()));
    originals.push_back({entry.name, weights, stays ? entry.average : weights.detach().clone(),
                         entry.is_parameter, stays});
  }
  EmaScope scope;
  scope.originals_ = std::move(originals);
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].is_parameter) {
      copy_if_different(all[i].weights, all[i].average);
      continue;
    }
    detail::set_note(all[i].weights, detail::SwappedIn::average);
    if (!scope.originals_[i].stays) all[i].weights.copy_(all[i].average);
  }
  for (auto& original : scope.originals_) {
    if (original.is_parameter) original.digest = digest_of(original.tensor);
  }
  detail::forget_autocast_casts();
  return scope;
}

// NOLINTNEXTLINE(bugprone-exception-escape)
EmaScope::~EmaScope() {
  const at::NoGradGuard no_grad;
  const auto changed = std::ranges::find_if(originals_, [](const Original& original) {
    return original.is_parameter && digest_of(original.tensor) != original.digest;
  });
  if (changed != originals_.end()) {
    detail::log(LogLevel::warning, "Weights such as ", quote(changed->name),
                " were changed while their average was swapped in, as by an optimizer's step or a ",
                "load. That change is now undone. Let the scope of Ema::swap_in end first.");
  }
  for (const auto& [name, tensor, values, is_parameter, stays, digest] : originals_) {
    if (is_parameter) detail::set_note(tensor, detail::SwappedIn::nothing);
    if (stays && changed == originals_.end()) continue;
    if (tensor.sizes() != values.sizes()) {
      tensor.set_data(stays ? values.to(tensor.options(), /*non_blocking=*/false, /*copy=*/true)
                            : values);
    } else if (is_parameter && !stays) {
      tensor.copy_(values);
    } else {
      copy_if_different(tensor, values);
    }
  }
  detail::forget_autocast_casts();
}

StateDict Ema::state_dict() const {
  if (target_) {
    const at::NoGradGuard no_grad;
    for (const auto& entry : entries("Ema::state_dict")) {
      if (entry.is_averaged()) entry.follow_target();
    }
  }
  StateDict saved;
  for (const auto& [name, average] : averages_) saved.insert(name, average.detach());
  saved.metadata()[updates_key] = std::to_string(updates_);
  return saved;
}

Stateful::Commit Ema::prepare_load(const StateDict& saved) {
  constexpr auto caller = "Ema::prepare_load";
  const auto found = saved.metadata().find(updates_key);
  const std::string text = found == saved.metadata().end() ? "" : found->second;
  int64_t updates = -1;
  std::from_chars(text.data(), text.data() + text.size(), updates);
  if (updates < 0) fail(caller, "this is not the state of an Ema: it has no count of updates.");
  check_same_shapes(caller, saved, "the saved average", averages_, "this one");
  for (const auto& [name, average] : averages_) {
    if (saved.at(name).scalar_type() == average.scalar_type()) continue;
    fail(caller, quote(name), " is ", saved.at(name).scalar_type(), " in the saved average and ",
         average.scalar_type(), " in this one.");
  }
  return [this, all = entries(caller), saved, updates] {
    const at::NoGradGuard no_grad;
    for (const auto& entry : all) entry.set(saved.at(entry.name));
    updates_ = updates;
    loads_.reset();
    detail::forget_autocast_casts();
  };
}

}  // namespace thaw
