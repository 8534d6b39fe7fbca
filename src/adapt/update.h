// The update of one layer, and what it does to the layer's operator.
//
// Every kind of weight is seen as a matrix W [out, in], and becomes g ⊙ (W + s · B A). The factor g
// is 1, or with DoRA the magnitude over the length of each row. An embedding is the transpose of
// that matrix, and a convolution's `in` takes in its kernel.
#pragma once

#include <atomic>
#include <optional>

#include <thaw/core/state_dict.h>

#include "adapt/layer.h"

namespace thaw::detail::lora {

struct Settings {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool rank_stabilized = false;
  bool dora = false;
};

/// An error from `caller`, in which the values are those of `subject`.
void check_settings(std::string_view caller, const Settings& settings, std::string_view subject);

class Update {
 public:
  using Product = AdaptedWeight::Product;

  /// Its tensors have the shapes of PEFT's, and no values yet.
  Update(std::string_view caller, Layer layer, const Settings& settings);

  /// As PEFT does, so that the layer computes what it did.
  void initialize();

  /// Under the names that they have in the layer.
  const StateDict& parameters() const { return parameters_; }
  /// What PEFT calls one of them, under the layer's path.
  std::string peft_name(const std::string& name) const;

  /// The first row of W that `view` has, unless it is anything but some whole rows of W.
  std::optional<int64_t> first_row_of(const at::Tensor& view) const;

  // `weight` has the values of the layer's, and `base` is the layer's operator.
  at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                    int64_t first_row, Product base) const;
  /// `ungrouped` is the same convolution in one group.
  at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      Product base, Product ungrouped) const;
  at::Tensor look_up(const at::Tensor& table,
                     c10::function_ref<at::Tensor(const at::Tensor& table)> base) const;

  /// The weight with which the layer computes the same by itself.
  at::Tensor merged() const;

  const Layer layer;
  const Settings settings;
  mutable std::atomic<bool> has_run = false;

 private:
  double scale() const;
  at::Tensor base_matrix() const;
  at::Tensor updated_matrix() const;
  /// g [out], through which the magnitude alone gets a gradient.
  at::Tensor row_factors() const;
  /// g ⊙ (base(x) + low_rank(x)) + bias. `as_outputs` lays a vector [out] along the result.
  at::Tensor combine(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     Product base, c10::function_ref<at::Tensor(const at::Tensor&)> low_rank,
                     c10::function_ref<at::Tensor(const at::Tensor&)> as_outputs,
                     int64_t first_row) const;

  at::Tensor a_, b_, magnitude_;
  StateDict parameters_;
};

}  // namespace thaw::detail::lora
