// Changing a model's tensor in place, in whichever mode it was made and the caller is in.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

namespace thaw::detail::lora {

class EditingScope {
 public:
  explicit EditingScope(const at::Tensor& tensor) : mode_(tensor.is_inference()) {}

 private:
  c10::InferenceMode mode_;
  c10::NoGradGuard no_gradients_;
};

}  // namespace thaw::detail::lora
