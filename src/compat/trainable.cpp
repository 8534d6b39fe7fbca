#include "core/trainable.h"

#include <optional>
#include <utility>

#include <c10/core/InferenceMode.h>

#include "compat/tensor_note.h"
#include "core/adapter.h"

namespace thaw::detail {

namespace {

struct Thaws {
  int64_t count;
};

}  // namespace

bool is_trainable(const at::Tensor& parameter) {
  const auto* redirect = GradientRedirect::of(parameter);
  return redirect != nullptr ? redirect->trains : parameter.requires_grad();
}

void set_trainable(const at::Tensor& parameter, bool trainable) {
  if (trainable && is_adapter_base(parameter)) return;
  if (auto* redirect = GradientRedirect::of(parameter)) {
    redirect->trains = trainable;
    return;
  }
  // Parameters that were made in inference mode take new flags only in that mode.
  std::optional<c10::InferenceMode> inference;
  if (parameter.is_inference()) inference.emplace();
  if (trainable && !parameter.is_cpu() && !parameter.requires_grad()) {
    set_note(parameter, Thaws{count_thaws(parameter) + 1});
  }
  parameter.set_requires_grad(trainable);
  // Optimizers skip a parameter that has no gradient, but decay one whose gradient is zero.
  if (!trainable) parameter.mutable_grad().reset();
}

int64_t count_thaws(const at::Tensor& parameter) {
  const auto* thaws = note_on<Thaws>(parameter);
  return thaws != nullptr ? thaws->count : 0;
}

GradientRedirect::GradientRedirect(at::Tensor parameter, std::vector<at::Tensor> receivers)
    : receivers(std::move(receivers)),
      trains(parameter.requires_grad()),
      parameter_(std::move(parameter)) {
  parameter_.set_requires_grad(true);
  parameter_.mutable_grad().reset();
  set_note(parameter_, this);
}

GradientRedirect::~GradientRedirect() {
  renew();
  set_note<GradientRedirect*>(parameter_, nullptr);
  parameter_.set_requires_grad(trains);
}

GradientRedirect* GradientRedirect::of(const at::Tensor& parameter) {
  const auto* note = note_on<GradientRedirect*>(parameter);
  return note != nullptr ? *note : nullptr;
}

void GradientRedirect::renew() {
  if (parameter_.requires_grad()) return;
  trains = false;
  parameter_.set_requires_grad(true);
}

}  // namespace thaw::detail
