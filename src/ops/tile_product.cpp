#include "ops/tile_product.h"

#include <algorithm>
#include <atomic>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "compat/fusion.h"
#include "compat/parallel.h"
#include "kernels/split_product.h"

namespace thaw::detail {
namespace {

using kernels::SplitProduct;

/// Threads share out a product in bands of this many rows, columns or terms.
constexpr int64_t band = 32;
/// Each operand is split before it is used, which pays only if it is then used this often.
constexpr int64_t shortest_side = 64;
/// Fewer multiplications than this are not worth a thread.
constexpr int64_t least_for_a_thread = int64_t{1} << 22;

/// Row-major or column-major, perhaps with gaps, in memory that holds its values.
at::Tensor readable(const at::Tensor& matrix) {
  const bool is_usable = (matrix.stride(0) == 1 || matrix.stride(1) == 1) && can_fuse({matrix});
  return is_usable ? matrix.detach() : in_plain_memory(matrix);
}

kernels::Factor factor_of(const at::Tensor& matrix) {
  return {matrix.data_ptr<float>(), matrix.size(0), matrix.stride(0), matrix.stride(1)};
}

/// Runs `part(task, first, count)` for `tasks` even shares of `size`. Returns whether a sum is NaN.
template <class Part>
bool run_shares(int64_t size, int64_t tasks, const Part& part) {
  const int64_t bands = (size + band - 1) / band;
  std::atomic<bool> has_nan = false;
  parallel_for(tasks, /*grain=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = bands * task / tasks * band, last = bands * (task + 1) / tasks * band;
      if (first < last && kernels::split_product(part(task, first, last - first))) has_nan = true;
    }
  });
  return has_nan;
}

/// Each thread splits all of the factors that it reads, so the threads share out the longest side.
bool multiply(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
              const at::Tensor& bias, bool adds, Route route) {
  const at::Tensor a = readable(left), b = readable(right);
  const at::Tensor offsets = bias.defined() ? in_plain_memory(bias) : bias;
  const SplitProduct whole{.left = factor_of(a),
                           .right = factor_of(b),
                           .depth = a.size(1),
                           .out = out.data_ptr<float>(),
                           .out_stride = out.stride(0),
                           .bias = bias.defined() ? offsets.data_ptr<float>() : nullptr,
                           .adds = adds};
  const int64_t rows = a.size(0), columns = b.size(0), longer = std::max(rows, columns);
  const int64_t work = std::max(rows, shortest_side) * whole.depth * columns;
  const int64_t threads = std::clamp<int64_t>(work / least_for_a_thread, 1, at::get_num_threads());
  const bool shares_depth = route == Route::fastest && threads > 1 &&
                            whole.depth >= std::max(4 * longer, threads * band) &&
                            threads * out.numel() <= a.numel() + b.numel();
  if (!shares_depth) {
    return run_shares(longer, threads, [&](int64_t /*task*/, int64_t first, int64_t count) {
      return rows == longer ? whole.part(first, count, 0, columns)
                            : whole.part(0, rows, first, count);
    });
  }
  // All threads but the first sum into results of their own.
  const at::Tensor others = at::empty({threads - 1, rows, columns}, out.options());
  const bool has_nan =
      run_shares(whole.depth, threads, [&](int64_t task, int64_t first, int64_t count) {
        const SplitProduct layer = whole.layer(first, count);
        if (task == 0) return layer;
        float* own = others.data_ptr<float>() + (task - 1) * rows * columns;
        return SplitProduct{layer.left, layer.right, layer.depth, own, columns};
      });
  out.add_(threads == 2 ? others[0] : others.sum(0));
  return has_nan;
}

}  // namespace

bool tiles_suit(int64_t depth, int64_t columns) {
  return std::min(depth, columns) >= shortest_side && at::globalContext().userEnabledMkldnn() &&
         kernels::has_split_product();
}

bool tiles_are_fastest(int64_t rows, int64_t depth, int64_t columns) {
  return rows >= shortest_side &&
         rows * depth * columns >= least_for_a_thread * at::get_num_threads() &&
         tiles_suit(depth, columns);
}

void write_tile_product(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& bias, Route route) {
  if (!multiply(out, left, right, bias, /*adds=*/false, route)) return;
  // A NaN may stand for an infinity.
  out.copy_(at::where(out.isnan(), blas_product(left, right.t(), bias), out));
}

void add_tile_product(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right) {
  multiply(out, left, right, {}, /*adds=*/true, Route::fastest);
}

}  // namespace thaw::detail
