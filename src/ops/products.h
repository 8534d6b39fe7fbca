// The three matrix products of a linear layer, each by the fastest route: libtorch's BLAS, its
// oneDNN, or thaw's kernel for AMX tiles.
//
//     y [rows, out] = x [rows, in] · weightᵀ + bias      weight is [out, in]
//
// The route depends on the processor, the dtype and the shapes, never on a timing, so two runs on
// one machine give the same bits. Callers check shapes. Everything here is thread-safe.
#pragma once

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

enum class Route {
  fastest,
  /// On the CPU, in float32 and half precision, a row of y has the same bits however many other
  /// rows there are. MKL does not give that, so it is the AMX tiles, or oneDNN where that does, and
  /// else thaw's plain kernel.
  exact_rows,
};

/// For float32 on this processor, of libtorch's two routes.
bool blas_is_fastest();

/// left · right + bias, which may be undefined, by libtorch's own product. Call it without
/// gradients.
at::Tensor blas_product(const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& bias = {});

// The products take matrices of one dtype with any strides, and return that dtype. They record no
// gradients and ignore autocast.

/// x · weightᵀ + bias. `bias` may be undefined.
THAW_API at::Tensor linear_output(const at::Tensor& x, const at::Tensor& weight,
                                  const at::Tensor& bias, Route route = Route::fastest);
/// The same, into `y`, which may be some columns of a wider matrix, and of a wider dtype.
THAW_API void write_linear_output(const at::Tensor& y, const at::Tensor& x,
                                  const at::Tensor& weight, const at::Tensor& bias,
                                  Route route = Route::fastest);
/// dy · weight
THAW_API at::Tensor linear_input_gradient(const at::Tensor& dy, const at::Tensor& weight,
                                          Route route = Route::fastest);
/// dyᵀ · x
THAW_API at::Tensor linear_weight_gradient(const at::Tensor& dy, const at::Tensor& x,
                                           Route route = Route::fastest);
/// sum += dyᵀ · x, where `sum` may be of a wider dtype.
THAW_API void add_linear_weight_gradient(const at::Tensor& sum, const at::Tensor& dy,
                                         const at::Tensor& x, Route route = Route::fastest);

}  // namespace thaw::detail
