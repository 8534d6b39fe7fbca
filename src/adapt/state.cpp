#include "adapt/state.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <ATen/ATen.h>

#include <thaw/softmax/head.h>

#include "adapt/editing.h"
#include "compat/members.h"
#include "compat/swapped.h"
#include "core/digest.h"
#include "core/identity.h"
#include "core/layer_kind.h"
#include "core/messages.h"

namespace thaw::detail {

using lora::EditingScope;
using lora::Update;

LoraState::LoraState(std::string_view caller, const ModuleRef& model, LoraPlan made)
    : plan(std::move(made)),
      names(model),
      whole(model, lora::stored_tensors(model), plan.whole),
      interception_(lora::intercept_adapted(caller)) {
  switches_.must_merge = plan.is_new;
  for (const Update& update : plan.updates) {
    const auto* module = update.layer.module.get()->eager();
    for (const auto& [name, _] : update.parameters()) {
      if (!module->named_parameters(false).contains(name)) continue;
      fail(caller, quote(update.layer.path), " has a parameter ", quote(name), " of its own.");
    }
  }
  for (const auto& [path, module] : named_modules(model)) {
    if (module.eager()->as<SoftmaxHeadImpl>() != nullptr) softmax_heads.insert(path);
  }
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : named_parameters(model)) {
    if (!parameter.is_leaf()) {
      fail(caller, quote(name), " is computed from another tensor, so it cannot be frozen.");
    }
    if (seen.insert(identity_of(parameter)).second) base_parameters_.insert(name, parameter);
  }
}

LoraState::~LoraState() { take_off(); }

void LoraState::install() {
  for (const auto& [name, parameter] : base_parameters_) {
    pins_.emplace_back(parameter, plan.training.contains(name) && parameter.is_floating_point());
  }
  put_on();
}

void LoraState::put_on() {
  std::unordered_map<const void*, size_t> places;
  std::vector<std::vector<const Update*>> by_weight;
  for (const Update& update : plan.updates) {
    const auto [place, is_new] = places.emplace(identity_of(update.layer.weight), by_weight.size());
    if (is_new) by_weight.emplace_back();
    by_weight[place->second].push_back(&update);
    const ModuleRef* module = update.layer.module.get();
    for (const auto& [name, tensor] : update.parameters()) {
      // The model may have moved while they were off it.
      const EditingScope editing(tensor);
      tensor.set_data(tensor.to(update.layer.weight.device()));
      if (module != nullptr) add_parameter(*module->eager(), name, tensor);
    }
  }
  for (auto& updates : by_weight) sites_.emplace_back(std::move(updates), switches_);
}

void LoraState::take_off() {
  if (sites_.empty()) return;
  sites_.clear();
  for (const Update& update : plan.updates) {
    const ModuleRef* module = update.layer.module.get();
    if (module == nullptr) continue;
    for (const auto& [name, _] : update.parameters()) remove_parameter(*module->eager(), name);
  }
}

std::vector<at::Tensor> LoraState::parameters() const {
  std::vector<at::Tensor> all;
  for (const Update& update : plan.updates) {
    for (const auto& [_, tensor] : update.parameters()) all.push_back(tensor);
  }
  for (const auto& [name, parameter] : base_parameters_) {
    if (plan.training.contains(name) && parameter.is_floating_point()) all.push_back(parameter);
  }
  return all;
}

void LoraState::check_mergeable() const {
  constexpr auto caller = "Lora::merge";
  check_enabled(caller);
  for (const Update& update : plan.updates) {
    const lora::Layer& layer = update.layer;
    for (const auto& [_, parameter] : update.parameters()) check_not_swapped(caller, parameter);
    if (!layer.shared_with.empty()) {
      fail(caller, quote(layer.path), " shares its weight with ", layer.shared_with,
           ", which a merge would change too.");
    }
    if (layer.groups > 1) {
      fail(caller, "the update of ", quote(layer.path),
           " mixes the groups of that convolution, so its weight cannot hold it.");
    }
    if (!update.merged().isfinite().all().item<bool>()) {
      fail(caller, "the weight of ", quote(layer.path), " would not be finite in ",
           layer.weight.scalar_type(), ".");
    }
  }
  for (const lora::Site& site : sites_) {
    if (!site.has_other_use()) continue;
    fail(caller, "the weight of ", quote(site.layer().path),
         " is also read outside that layer, and a merge would change that too.");
  }
}

void LoraState::merge() {
  if (is_merged()) return;
  check_mergeable();
  warn_of_idle_updates();
  warn_of_unseen_heads();
  add_into_weights();
}

void LoraState::add_into_weights() {
  std::vector<Merge> merges;
  for (const Update& update : plan.updates) {
    const EditingScope editing(update.layer.weight);
    merges.push_back({update.layer.weight, update.layer.weight.clone()});
  }
  take_off();
  auto merge = merges.begin();
  for (const Update& update : plan.updates) {
    const EditingScope editing(merge->weight);
    merge->weight.copy_(update.merged());
    merge->checksum = Digest().add_values(merge->weight).value();
    ++merge;
  }
  merges_ = std::move(merges);
}

void LoraState::unmerge() {
  if (!is_merged()) return;
  auto update = plan.updates.begin();
  for (const Merge& merge : merges_) {
    const std::string& path = (update++)->layer.path;
    if (is_adapted(merge.weight)) {
      fail("Lora::unmerge", quote(path), " has another adapter now. Destroy that one first.");
    }
    if (Digest().add_values(merge.weight).value() != merge.checksum) {
      fail("Lora::unmerge", "the weight of ", quote(path),
           " has been changed or cast since the merge, which this would undo.");
    }
  }
  for (const Merge& merge : std::exchange(merges_, {})) {
    const EditingScope editing(merge.weight);
    merge.weight.copy_(merge.original);
  }
  put_on();
}

void LoraState::disable() {
  if (disabled_scopes_ == 0) {
    merges_again_ = is_merged();
    unmerge();
    whole.show_first_values();
    switches_.is_enabled = false;
  }
  ++disabled_scopes_;
}

void LoraState::enable() {
  if (--disabled_scopes_ > 0) return;
  switches_.is_enabled = true;
  whole.show_present_values();
  if (merges_again_) add_into_weights();
}

void LoraState::check_enabled(std::string_view caller) const {
  if (disabled_scopes_ > 0) fail(caller, "the adapter is disabled. Let that scope end first.");
}

void LoraState::warn_of_idle_updates() const {
  std::vector<std::string> idle;
  for (const Update& update : plan.updates) {
    if (!update.has_run) idle.push_back(update.layer.path);
  }
  if (idle.empty() || (idle.size() == plan.updates.size() && !plan.is_new)) return;
  log(LogLevel::warning, "the LoRA update of ", quote_list(idle), " has never run. Such a layer ",
      "has had no forward, or computes with a copy of its weight, which no update reaches.");
}

// Only a forward shows whether a class of the user's reads a table as its head.
void LoraState::warn_of_unseen_heads() const {
  for (const Update& update : plan.updates) {
    const ModuleRef* module = update.layer.module.get();
    if (update.layer.use != WeightUse::embedding || update.has_run || module == nullptr ||
        !is_stock(*module, {"Embedding"})) {
      continue;
    }
    log(LogLevel::warning, "merging into ", quote(update.layer.path),
        " before any forward. If the ",
        "model also reads that table as its head, the head changes too.");
  }
}

}  // namespace thaw::detail
