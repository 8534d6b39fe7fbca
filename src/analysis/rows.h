// Checking a batch and turning it into the float64 rows that the analyses sum.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/moments.h>

namespace thaw::detail {

/// A features x features matrix of this width takes 512 MiB.
inline constexpr int64_t max_features = 8192;

/// `batch` as detached float64 [examples, features], with `dim` as the features. It must be as wide
/// as the `earlier` rows, and moves to their device. `noun` names it in an Error from `caller`.
at::Tensor to_rows(std::string_view caller, std::string_view noun, const at::Tensor& batch,
                   const RunningMean& earlier, int64_t dim = -1);

/// The same for rows that are multiplied with each other: finite, and within max_features.
at::Tensor to_product_rows(std::string_view caller, std::string_view noun, const at::Tensor& batch,
                           const RunningMean& earlier);

/// sum + a^T b, where an undefined sum is zero. Always a new tensor, which keeps copies of an
/// analysis independent and lets it pass in and out of inference mode.
at::Tensor add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

}  // namespace thaw::detail
