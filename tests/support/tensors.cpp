#include "support/testing.h"

namespace thaw::testing {

std::string difference(const torch::Tensor& actual, const torch::Tensor& expected,
                       double tolerance) {
  if (!actual.defined() || !expected.defined()) return "a tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return c10::str("shape ", actual.sizes(), ", expected ", expected.sizes());
  }
  const auto got = actual.detach().cpu().to(torch::kFloat64);
  const auto wanted = expected.detach().cpu().to(torch::kFloat64);
  if (torch::allclose(got, wanted, tolerance, tolerance, /*equal_nan=*/true)) return "";
  return c10::str("off by up to ", max_error(got, wanted), ", tolerance ", tolerance);
}

double max_error(const torch::Tensor& actual, const torch::Tensor& expected) {
  const auto error =
      actual.detach().cpu().to(torch::kFloat64) - expected.detach().cpu().to(torch::kFloat64);
  return error.abs().max().item<double>();
}

void check_gradients(
    const std::function<torch::Tensor(const std::vector<torch::Tensor>&)>& function,
    const std::vector<torch::Tensor>& inputs, double tolerance) {
  std::vector<torch::Tensor> leaves;
  leaves.reserve(inputs.size());
  for (const auto& input : inputs) {
    REQUIRE(input.scalar_type() == torch::kFloat64);
    leaves.push_back(input.detach().clone(torch::MemoryFormat::Contiguous).requires_grad_());
  }
  const auto output = function(leaves);
  // Unequal weights, because a plain sum hides errors in anything that is normalised.
  const auto weights = torch::arange(output.numel(), output.options()).cos().view(output.sizes());
  const auto gradients = torch::autograd::grad({(output * weights).sum()}, leaves);

  constexpr double step = 1e-6;
  for (size_t which = 0; which < leaves.size(); ++which) {
    auto numeric = torch::zeros_like(leaves[which]);
    auto* values = leaves[which].data_ptr<double>();
    for (int64_t i = 0; i < numeric.numel(); ++i) {
      const double centre = values[i];
      const auto value_at = [&](double x) {
        values[i] = x;
        return (function(leaves) * weights).sum().item<double>();
      };
      numeric.data_ptr<double>()[i] =
          (value_at(centre + step) - value_at(centre - step)) / (2 * step);
      values[i] = centre;
    }
    INFO("input " << which);
    CHECK_CLOSE(gradients[which], numeric, tolerance);
  }
}

}  // namespace thaw::testing
