#include "adapt/whole_tensors.h"

#include <utility>

#include <ATen/ATen.h>

#include <thaw/core/tree.h>
#include <thaw/weights/load.h>

#include "adapt/editing.h"
#include "compat/interceptor.h"
#include "compat/swapped.h"
#include "core/adapter.h"
#include "core/digest.h"
#include "core/identity.h"
#include "core/trainable.h"

namespace thaw::detail::lora {

StateDict stored_tensors(const ModuleRef& model) {
  const StateDict parameters = named_parameters(model), buffers = named_buffers(model);
  StateDict tensors;
  for (const std::string& name : state_dict(model).names()) {
    const at::Tensor* tensor =
        parameters.contains(name) ? parameters.find(name) : buffers.find(name);
    if (tensor != nullptr) tensors.insert(name, *tensor);
  }
  return tensors;
}

WholeTensors::WholeTensors(const ModuleRef& model, StateDict base, std::set<std::string> names)
    : base_(std::move(base)), names_(std::move(names)) {
  const StateDict buffers = named_buffers(model);
  for (const auto& [name, tensor] : base_) {
    if (!names_.contains(name) && !buffers.contains(name)) {
      first_samples_.try_emplace(identity_of(tensor), tensor.scalar_type(),
                                 Digest().add_sample(tensor).value());
      continue;
    }
    const EditingScope editing(tensor);
    entries_.try_emplace(identity_of(tensor), Entry{tensor, tensor.clone()});
  }
}

// A cast is no change.
bool WholeTensors::has_changed(const at::Tensor& tensor) const {
  if (const auto entry = entries_.find(identity_of(tensor)); entry != entries_.end()) {
    return !tensor.equal(entry->second.first_values.to(tensor.options()));
  }
  const auto& [dtype, sample] = first_samples_.at(identity_of(tensor));
  return dtype == tensor.scalar_type() && sample != Digest().add_sample(tensor).value();
}

StateDict WholeTensors::to_save() const {
  StateDict saved;
  for (const auto& [name, tensor] : base_) {
    if (names_.contains(name) || is_trainable(tensor) || has_changed(tensor))
      saved.insert(name, tensor);
  }
  return saved;
}

// The memory changes places, so a graph from before the scope is whole again after it. Where the
// values differ so does the count of changes, so that autograd refuses a backward across either
// end.
void WholeTensors::show_first_values() {
  for (auto& [_, entry] : entries_) {
    const at::Tensor& tensor = entry.tensor;
    const EditingScope editing(tensor);
    entry.present_values = tensor.detach();
    tensor.set_data(entry.first_values.to(tensor.options(), /*non_blocking=*/false, /*copy=*/true));
    if (is_adapted(tensor)) set_intercepted(tensor, true);
    if (tensor.is_inference() || tensor.equal(entry.present_values)) continue;
    entry.version.emplace(tensor);
    count_change(tensor);
    set_note(tensor, SwappedIn::base);
  }
}

void WholeTensors::show_present_values() {
  for (auto& [_, entry] : entries_) {
    if (!entry.present_values.defined()) continue;
    const EditingScope editing(entry.tensor);
    entry.tensor.set_data(std::exchange(entry.present_values, {}).to(entry.tensor.options()));
    if (const auto version = std::exchange(entry.version, std::nullopt)) {
      version->rewind();
      set_note(entry.tensor, SwappedIn::nothing);
    }
  }
}

}  // namespace thaw::detail::lora
