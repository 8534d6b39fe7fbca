// Learning, during a backward pass, that a parameter's gradient is complete.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

class THAW_API GradientArrivals {
 public:
  /// Of the graph below `loss`, which may be undefined.
  explicit GradientArrivals(const at::Tensor& loss);
  ~GradientArrivals();
  GradientArrivals(const GradientArrivals&) = delete;
  GradientArrivals& operator=(const GradientArrivals&) = delete;

  /// Those that the pass will reach, in the order that it will.
  const std::vector<at::Tensor>& leaves() const { return leaves_; }

  /// While this object lives, autograd's thread calls `arrived` after it has added to the gradient
  /// of the leaf at that position.
  void watch(size_t leaf, std::function<void()> arrived);

 private:
  struct Ends;
  std::vector<at::Tensor> leaves_;
  std::unique_ptr<Ends> ends_;
};

}  // namespace thaw::detail
