#include "analysis/ridge.h"

#include <cmath>

#include <Eigen/Cholesky>

#include <thaw/analysis/eigen.h>

#include "core/messages.h"

namespace thaw::detail {

void check_ridge_options(std::string_view caller, const LinearProbeOptions& options) {
  if (!std::isfinite(options.alpha) || options.alpha < 0) {
    fail(caller, "alpha is ", options.alpha, ", and must be finite and at least 0");
  }
}

// Standardising a feature is the same as multiplying its penalty by its variance, which gives the
// weights for the raw features directly: (X^T X + alpha diag(variance)) W^T = X^T Y.
at::Tensor solve_ridge(std::string_view caller, const at::Tensor& xx, const at::Tensor& xy,
                       int64_t count, const LinearProbeOptions& options) {
  Eigen::MatrixXd system = as_matrix<const double>(xx);
  for (Eigen::Index i = 0; i < system.rows(); ++i) {
    double& scatter = system(i, i);
    const double scale = options.standardize ? scatter / static_cast<double>(count) : 1.0;
    // A constant feature's row is all zeros: any pivot gives it a weight of 0.
    scatter = scatter > 0 ? scatter + options.alpha * scale : 1.0;
  }
  const Eigen::LLT<Eigen::MatrixXd> cholesky(system);
  // A squared pivot is the part of a feature that the earlier features do not explain.
  constexpr double least_unexplained = 1e-13;
  const auto pivots = cholesky.matrixLLT().diagonal().array();
  if (cholesky.info() != Eigen::Success ||
      !(pivots.square() > least_unexplained * system.diagonal().array()).all()) {
    fail(caller, "the features depend on each other linearly, and alpha = ", options.alpha,
         " is too small to settle their weights");
  }
  Eigen::MatrixXd solution = as_matrix<const double>(xy);
  cholesky.solveInPlace(solution);
  return as_tensor(solution.transpose()).clone(at::MemoryFormat::Contiguous);
}

}  // namespace thaw::detail
