// Whether a parameter trains. That is its requires_grad, unless its gradients are redirected.
//
// The redirection is recorded on the parameter itself, so this is implemented in compat.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

bool is_trainable(const at::Tensor& parameter);
/// Freezing also drops the gradient. The base of an adapter stays frozen.
void set_trainable(const at::Tensor& parameter, bool trainable);
/// How often that has thawed it off the CPU, where its values cannot show it without a wait.
int64_t count_thaws(const at::Tensor& parameter);

/// Keeps requires_grad set on a parameter whose gradients go to other tensors. Meanwhile the calls
/// above read and write the flag that it gets back at the end. A parameter has one at a time.
class THAW_API GradientRedirect {
 public:
  GradientRedirect(at::Tensor parameter, std::vector<at::Tensor> receivers);
  ~GradientRedirect();
  GradientRedirect(const GradientRedirect&) = delete;
  GradientRedirect& operator=(const GradientRedirect&) = delete;

  /// Null if it has none.
  static GradientRedirect* of(const at::Tensor& parameter);

  /// If someone has cleared requires_grad, sets it again, and takes the parameter for frozen.
  void renew();

  const std::vector<at::Tensor> receivers;
  bool trains;

 private:
  at::Tensor parameter_;
};

}  // namespace thaw::detail
