// A classifier's last layer: softmax((x · weightᵀ + bias) / T).
//
// Its state is `weight`, `bias` and `temperature`. Like any module, it may run on several threads
// at once as long as none changes it.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>

#include <ATen/core/Tensor.h>
#include <torch/nn/cloneable.h>

#include <thaw/core/api.h>
#include <thaw/core/keeps_mode.h>
#include <thaw/formats/loadable.h>
#include <thaw/hooks/hookable.h>
#include <thaw/softmax/categorical.h>
#include <thaw/softmax/cross_entropy.h>

namespace thaw {

namespace detail {
struct HeadLoss;
}

struct SoftmaxHeadOptions {
  /// Fills a tensor in place: [](torch::Tensor w) { torch::nn::init::xavier_uniform_(w); }
  /// The head keeps it, and clone() calls it again.
  using Initializer = std::function<void(at::Tensor)>;

  double temperature = 1.0;  ///< the one to start with
  /// If false, forward in eval mode returns the logits, not divided by T, which is enough for an
  /// argmax. Backward through them is an error. In training mode it always returns probabilities.
  bool normalize_outputs = true;
  Initializer init_weight = {};    ///< zeros if empty
  Initializer init_bias = {};      ///< zeros if empty
  bool bias = true;                ///< whether there is one
  bool learn_temperature = false;  ///< makes T a parameter rather than a buffer
  /// The range of a learnt T, which is put back into it after any step that took it out. The range
  /// widens to take in a T that the head is made with, set to or loaded with.
  double min_temperature = 0.01;
  double max_temperature = 100.0;
};

/// A linear layer and a softmax with a temperature, with a fused loss.
class THAW_API SoftmaxHeadImpl : public torch::nn::Cloneable<SoftmaxHeadImpl>,
                                 public Loadable,
                                 public detail::KeepsMode {
 public:
  /// On current_device().
  SoftmaxHeadImpl(int64_t in_features, int64_t classes, SoftmaxHeadOptions options = {});
  /// Sized from samples, with the device and dtype of `x` [..., in]. `y` is probabilities [...,
  /// classes], or integer labels among which the last class must occur.
  SoftmaxHeadImpl(const at::Tensor& x, const at::Tensor& y, SoftmaxHeadOptions options = {});

  /// The probabilities [..., classes] for `x` [..., in].
  at::Tensor forward(const at::Tensor& x);

  /// The affine output, without T.
  at::Tensor logits(const at::Tensor& x) const;

  /// linear_cross_entropy at the head's temperature times that of `loss_options`, which is 1 unless
  /// given. Hooks on the head run, on probabilities that are then computed for them.
  at::Tensor loss(const at::Tensor& x, const at::Tensor& targets,
                  CrossEntropyOptions loss_options = {}) const;

  /// The distribution at the head's temperature times that of `distribution_options`, in any mode.
  /// A learnt T gets its gradient. Hooks on the head run as they do for the loss.
  Categorical distribution(const at::Tensor& x, CategoricalOptions distribution_options = {}) const;

  double temperature() const;
  void set_temperature(double temperature);

  /// Divides the weight and the bias by T and sets T to 1. The probabilities stay the same, and a
  /// plain linear layer with these weights gives them too.
  void fold_temperature();

  /// T stays float64: in bfloat16, 1.003 would become 1. It also stays on the CPU, unless it is
  /// learnt and the device has float64.
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::Device device, bool non_blocking = false) override;

  /// Weights without a temperature, such as those of a linear layer, load and leave T as it is.
  void before_load(StateDict& weights) const override;
  void before_save() const override;
  /// The same for torch::save and torch::load.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  SoftmaxHeadOptions options;
  at::Tensor weight;  ///< [classes, in]
  at::Tensor bias;    ///< [classes], or undefined

 private:
  SoftmaxHeadImpl(int64_t in_features, int64_t classes, at::TensorOptions placement,
                  SoftmaxHeadOptions options);

  friend struct detail::HeadLoss;

  /// T, within its range.
  const at::Tensor& valid_temperature() const;
  void widen_range(double temperature) const;
  /// Where T belongs if the weights are on `device`.
  at::Device home_of_temperature(at::Device device) const;

  mutable std::pair<double, double> range_;
  int64_t in_features_;
  int64_t classes_;
  at::TensorOptions placement_;
  at::Tensor temperature_;
};

THAW_MODULE(SoftmaxHead);

}  // namespace thaw
