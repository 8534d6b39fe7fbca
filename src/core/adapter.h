// What the features below `adapt` know of an adapter. It is a note on the weight, so whoever reads
// the weight finds it, and this is implemented in compat.
#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// How an operator reads a weight.
enum class WeightUse {
  linear,      ///< x · weightᵀ
  transposed,  ///< x · weight
  convolution,
  embedding,
  other,
};

class THAW_API AdaptedWeight {
 public:
  /// x · weightᵀ + bias, where the bias may be undefined.
  using Product = c10::function_ref<at::Tensor(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias)>;

  /// Null unless `tensor` is an adapted weight or a view of one. It may be undefined.
  static AdaptedWeight* of(const at::Tensor& tensor);
  /// Null takes the note off.
  static void set(const at::Tensor& weight, AdaptedWeight* adapter);

  /// The product with the update. `base` computes it without, on a weight that has no note.
  virtual at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            Product base) = 0;
  virtual bool is_enabled() const = 0;

 protected:
  ~AdaptedWeight() = default;
};

/// A fused operation that is given such a weight must leave the product to ops::linear.
inline bool is_adapted(const at::Tensor& weight) { return AdaptedWeight::of(weight) != nullptr; }

/// A parameter that an adapter has added to a layer.
THAW_API bool is_adapter_parameter(const at::Tensor& parameter);
void note_adapter_parameter(const at::Tensor& parameter);

/// For a call that would lose an adapter: an error from `caller` if the model has one, unmerged.
THAW_API void refuse_adapted(std::string_view caller, const ModuleRef& model);

/// Sets whether a parameter trains, and puts back what it found at its end. Meanwhile set_trainable
/// cannot thaw one that it has frozen. Of several, the latest decides.
class TrainingPin {
 public:
  TrainingPin(at::Tensor parameter, bool trains);
  ~TrainingPin();
  TrainingPin(const TrainingPin&) = delete;
  TrainingPin& operator=(const TrainingPin&) = delete;

  const bool trains;

 private:
  at::Tensor parameter_;
};

/// Whether a pin keeps it frozen.
THAW_API bool is_adapter_base(const at::Tensor& parameter);

}  // namespace thaw::detail
