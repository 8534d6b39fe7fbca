// Whether a parameter trains. That is its requires_grad, unless the flag is on loan.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

bool is_trainable(const at::Tensor& parameter);
/// Freezing also drops the gradient.
void set_trainable(const at::Tensor& parameter, bool trainable);

/// Keeps requires_grad set, for one who takes the parameter's gradients elsewhere. Meanwhile the
/// calls above read and write the flag that the parameter gets back. There is one loan at a time.
class THAW_API GradientLoan {
 public:
  /// `takers` are the tensors that get its gradients.
  GradientLoan(at::Tensor parameter, std::vector<at::Tensor> takers);
  ~GradientLoan();
  GradientLoan(const GradientLoan&) = delete;
  GradientLoan& operator=(const GradientLoan&) = delete;

  static bool covers(const at::Tensor& parameter);
  /// None unless it is on loan.
  static std::vector<at::Tensor> takers_of(const at::Tensor& parameter);

  /// If someone has cleared requires_grad, sets it again and owes the cleared flag.
  void renew() const;

 private:
  at::Tensor parameter_;
};

}  // namespace thaw::detail
