#include "core/trainable.h"

#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include <c10/core/InferenceMode.h>

namespace thaw::detail {
namespace {

struct Loans {
  std::mutex mutex;
  std::unordered_map<const void*, bool> owed_flags;
  std::unordered_map<const void*, std::vector<at::Tensor>> takers;
};

Loans& loans() {
  static auto* const all = new Loans;  // Outlives static loans.
  return *all;
}

}  // namespace

bool is_trainable(const at::Tensor& parameter) {
  const std::lock_guard lock(loans().mutex);
  const auto owed = loans().owed_flags.find(parameter.unsafeGetTensorImpl());
  return owed == loans().owed_flags.end() ? parameter.requires_grad() : owed->second;
}

void set_trainable(const at::Tensor& parameter, bool trainable) {
  const std::lock_guard lock(loans().mutex);
  if (const auto owed = loans().owed_flags.find(parameter.unsafeGetTensorImpl());
      owed != loans().owed_flags.end()) {
    owed->second = trainable;
    return;
  }
  // Parameters that were made in inference mode take new flags only in that mode.
  std::optional<c10::InferenceMode> inference;
  if (parameter.is_inference()) inference.emplace();
  parameter.set_requires_grad(trainable);
  // Optimizers skip a parameter that has no gradient, but decay one whose gradient is zero.
  if (!trainable) parameter.mutable_grad().reset();
}

GradientLoan::GradientLoan(at::Tensor parameter, std::vector<at::Tensor> takers)
    : parameter_(std::move(parameter)) {
  const bool was_trainable = parameter_.requires_grad();
  parameter_.set_requires_grad(true);
  parameter_.mutable_grad().reset();
  const std::lock_guard lock(loans().mutex);
  loans().owed_flags.emplace(parameter_.unsafeGetTensorImpl(), was_trainable);
  loans().takers.emplace(parameter_.unsafeGetTensorImpl(), std::move(takers));
}

GradientLoan::~GradientLoan() {
  renew();
  const std::lock_guard lock(loans().mutex);
  loans().takers.erase(parameter_.unsafeGetTensorImpl());
  parameter_.set_requires_grad(
      loans().owed_flags.extract(parameter_.unsafeGetTensorImpl()).mapped());
}

void GradientLoan::renew() const {
  if (parameter_.requires_grad()) return;
  set_trainable(parameter_, false);
  parameter_.set_requires_grad(true);
}

std::vector<at::Tensor> GradientLoan::takers_of(const at::Tensor& parameter) {
  const std::lock_guard lock(loans().mutex);
  const auto found = loans().takers.find(parameter.unsafeGetTensorImpl());
  return found == loans().takers.end() ? std::vector<at::Tensor>() : found->second;
}

bool GradientLoan::covers(const at::Tensor& parameter) {
  const std::lock_guard lock(loans().mutex);
  return loans().owed_flags.contains(parameter.unsafeGetTensorImpl());
}

}  // namespace thaw::detail
