// The ridge solver. Eigen's factorisations are slow to compile, so they have a file of their own.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/linear_probe.h>

namespace thaw::detail {

void check_ridge_options(std::string_view caller, const LinearProbeOptions& options);

/// The [outputs, features] weights for `count` centred examples, from xx = X^T X and xy = X^T Y,
/// which are float64 on the CPU.
at::Tensor solve_ridge(std::string_view caller, const at::Tensor& xx, const at::Tensor& xy,
                       int64_t count, const LinearProbeOptions& options);

}  // namespace thaw::detail
