#include "core/adapter.h"

#include <utility>
#include <vector>

#include <thaw/core/tree.h>

#include "compat/tensor.h"
#include "compat/tensor_note.h"
#include "core/messages.h"
#include "core/trainable.h"

namespace thaw::detail {
namespace {

struct AddedByAdapter {};

struct TrainingPins {
  bool found = false;
  std::vector<const TrainingPin*> pins = {};
};

}  // namespace

AdaptedWeight* AdaptedWeight::of(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  auto* const* note = note_on<AdaptedWeight*>(tensor);
  if (note == nullptr && tensor.is_view()) note = note_on<AdaptedWeight*>(base_of(tensor));
  return note != nullptr ? *note : nullptr;
}

void AdaptedWeight::set(const at::Tensor& weight, AdaptedWeight* adapter) {
  set_note(weight, adapter);
}

bool is_adapter_parameter(const at::Tensor& parameter) {
  return parameter.defined() && note_on<AddedByAdapter>(parameter) != nullptr;
}

void note_adapter_parameter(const at::Tensor& parameter) { set_note(parameter, AddedByAdapter{}); }

void refuse_adapted(std::string_view caller, const ModuleRef& model) {
  for (const auto& [name, parameter] : named_parameters(model)) {
    if (!is_adapter_parameter(parameter)) continue;
    fail(caller, "the model has an adapter, with ", quote(name),
         ". Merge it first, or destroy its Lora.");
  }
}

TrainingPin::TrainingPin(at::Tensor parameter, bool trains)
    : trains(trains), parameter_(std::move(parameter)) {
  if (note_on<TrainingPins>(parameter_) == nullptr) set_note(parameter_, TrainingPins{});
  auto& [found, pins] = *note_on<TrainingPins>(parameter_);
  if (pins.empty()) found = is_trainable(parameter_);
  pins.push_back(this);
  set_trainable(parameter_, trains);
}

TrainingPin::~TrainingPin() {
  auto& [found, pins] = *note_on<TrainingPins>(parameter_);
  const bool decided = pins.back() == this;
  std::erase(pins, this);
  if (decided) set_trainable(parameter_, pins.empty() ? found : pins.back()->trains);
}

bool is_adapter_base(const at::Tensor& parameter) {
  const auto* note = note_on<TrainingPins>(parameter);
  return note != nullptr && !note->pins.empty() && !note->pins.back()->trains;
}

}  // namespace thaw::detail
