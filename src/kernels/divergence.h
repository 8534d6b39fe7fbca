// The distillation loss and its gradient over rows of raw pointers, for float and double.
//
// With p = softmax(student * scale) and q = softmax(teacher * scale), a row's divergence is
//
//     sum_c q_c (log q_c - log p_c)
//
// where q_c = 0 adds nothing. A row in which either has only -inf has no loss and no gradient.
// Nothing here allocates or starts a thread.
#pragma once

#include <cstddef>

#include <thaw/core/api.h>

namespace thaw::kernels {

template <class T>
struct Divergence {
  size_t classes;
  T scale;  ///< 1 / temperature: finite and above zero

  T* student = nullptr;         ///< [rows, classes]; with `d_losses`, replaced by their gradient
  const T* teacher = nullptr;   ///< [rows, classes]
  const T* d_losses = nullptr;  ///< [rows] or null

  T* losses = nullptr;         ///< [rows]
  T* d_temperature = nullptr;  ///< [rows] or null: each row's share. It needs `d_losses`.
};

/// Works on the rows from `begin` up to `end`.
THAW_API void divergence(const Divergence<float>& problem, size_t begin, size_t end);
THAW_API void divergence(const Divergence<double>& problem, size_t begin, size_t end);

}  // namespace thaw::kernels
