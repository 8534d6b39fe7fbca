#include <algorithm>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linear.h>

#include <thaw/analysis/linear_probe.h>

#include "analysis/ridge.h"
#include "analysis/rows.h"
#include "core/messages.h"

namespace thaw {
namespace {

constexpr std::string_view probe_add = "LinearProbe::add";
constexpr int64_t max_classes = 65536;

/// [examples, classes], with room for the `earlier` classes too.
at::Tensor one_hot_rows(const at::Tensor& targets, const detail::RunningMean& earlier) {
  const at::Tensor labels = targets.reshape({-1, 1}).to(at::kLong);
  const auto lowest = labels.min().item<int64_t>();
  const auto highest = labels.max().item<int64_t>();
  if (lowest < 0 || highest >= max_classes) {
    detail::fail(probe_add, "class ", lowest < 0 ? lowest : highest, " is outside 0 to ",
                 max_classes - 1);
  }
  const int64_t classes = std::max(highest + 1, earlier.count() > 0 ? earlier.mean().size(0) : 0);
  return labels.new_zeros({labels.size(0), classes}, at::kDouble).scatter_(1, labels, 1);
}

}  // namespace

at::Tensor LinearReadout::scores(const at::Tensor& features) const {
  constexpr std::string_view caller = "LinearReadout::scores";
  if (!weight.defined() || !bias.defined()) detail::fail(caller, "the readout is empty");
  if (!features.defined()) detail::fail(caller, "the tensor of features is undefined");
  if (features.dim() == 0 || features.size(-1) != weight.size(1)) {
    detail::fail(caller, "the features have shape ", features.sizes(), ", not [..., ",
                 weight.size(1), "]");
  }
  return at::linear(features.to(at::kDouble), weight.to(features.device()),
                    bias.to(features.device()));
}

at::Tensor LinearReadout::classify(const at::Tensor& features) const {
  return scores(features).argmax(-1);
}

void LinearProbe::add(const at::Tensor& features, const at::Tensor& targets) {
  const at::Tensor x = detail::to_product_rows(probe_add, "features", features, features_);
  if (!targets.defined()) detail::fail(probe_add, "the tensor of targets is undefined");
  const bool classifies = at::isIntegralType(targets.scalar_type(), /*includeBool=*/true);
  if (count() > 0 && classifies != classifies_) {
    detail::fail(probe_add, "the targets are ", targets.scalar_type(), ", but earlier ones were ",
                 classifies_ ? "class numbers" : "floating-point");
  }
  const at::IntArrayRef examples = features.sizes().slice(0, features.dim() - 1);
  const bool has_columns = !classifies && targets.dim() == features.dim();
  if (targets.sizes().slice(0, targets.dim() - (has_columns ? 1 : 0)) != examples) {
    detail::fail(probe_add, "the features have shape ", features.sizes(), " and the targets ",
                 targets.sizes(), ": each example needs one target");
  }
  if (x.size(0) == 0) return;
  const at::Tensor y =
      classifies ? one_hot_rows(targets, targets_)
                 : detail::to_product_rows(probe_add, "targets",
                                           has_columns ? targets : targets.unsqueeze(-1), targets_);

  if (count() > 0 && y.size(1) > cross_scatter_.size(1)) {
    cross_scatter_ = at::constant_pad_nd(cross_scatter_, {0, y.size(1) - cross_scatter_.size(1)});
    targets_.widen(y.size(1));
  }
  const at::Tensor x_terms = features_.add(x);
  const at::Tensor y_terms = targets_.add(y.to(x.device()));
  feature_scatter_ = detail::add_product(feature_scatter_, x_terms, x_terms);
  cross_scatter_ = detail::add_product(cross_scatter_, x_terms, y_terms);
  classifies_ = classifies;
}

LinearReadout LinearProbe::fit(const LinearProbeOptions& options) const {
  constexpr std::string_view caller = "LinearProbe::fit";
  detail::check_ridge_options(caller, options);
  if (count() == 0) detail::fail(caller, "no examples have been added");
  const at::Tensor weight =
      detail::solve_ridge(caller, feature_scatter_.cpu(), cross_scatter_.cpu(), count(), options)
          .to(cross_scatter_.device());
  return {.weight = weight, .bias = targets_.mean().sub(weight.mv(features_.mean()))};
}

}  // namespace thaw
