#include "kernels/softmax.h"

#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/core/Tensor.h>

#include <thaw/softmax/softmax.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/node.h"
#include "compat/parallel.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "kernels/half.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/composite.h"

namespace thaw {
namespace detail {
namespace {

struct SoftmaxSettings {
  int64_t dim;  ///< not negative
  bool log;
};

/// A contiguous tensor seen as [outer, classes, inner].
struct Extent {
  Extent(at::IntArrayRef shape, int64_t dim)
      : outer(c10::multiply_integers(shape.slice(0, dim))),
        classes(shape[dim]),
        inner(c10::multiply_integers(shape.slice(dim + 1))) {}

  int64_t outer;
  int64_t classes;
  int64_t inner;
};

/// Shares the distributions out among the threads: `body(distributions, offset of the first)`.
template <class T, class Body>
void for_each_share(Extent extent, double temperature, bool log, const Body& body) {
  const int64_t grain = rows_per_thread(extent.classes);
  parallel_for(extent.outer * extent.inner, grain, [&](int64_t begin, int64_t end) {
    kernels::Distributions<T> share{.classes = static_cast<size_t>(extent.classes),
                                    .stride = static_cast<size_t>(extent.inner),
                                    .scale = inverse_of<T>(temperature),
                                    .log = log};
    while (begin < end) {
      const int64_t column = begin % extent.inner;
      const int64_t count = std::min(end - begin, extent.inner == 1 ? end : extent.inner - column);
      share.count = count;
      body(share, (begin - column) * extent.classes + column);
      begin += count;
    }
  });
}

/// One or two, for which can_fuse holds. They are borrowed: counting references to them would be a
/// fifth of the time of a small softmax.
template <size_t N>
using Inputs = std::array<const at::Tensor*, N>;

c10::MaybeOwned<at::Tensor> borrowed_as(const at::Tensor& tensor, at::ScalarType dtype) {
  using Result = c10::MaybeOwned<at::Tensor>;
  return tensor.is_contiguous() && tensor.scalar_type() == dtype
             ? Result::borrowed(tensor)
             : Result::owned(contiguous_as(tensor, dtype));
}

template <class T, size_t N, class Kernel>
at::Tensor run_directly(Inputs<N> inputs, double temperature, SoftmaxSettings settings,
                        const Kernel& kernel) {
  std::array<c10::MaybeOwned<at::Tensor>, N> ready;
  std::array<const T*, N> data{};
  for (size_t i = 0; i < N; ++i) {
    ready[i] = borrowed_as(*inputs[i], c10::CppTypeToScalarType<T>::value);
    data[i] = ready[i]->template data_ptr<T>();
  }
  at::Tensor output = empty_for_writing(ready[0]->sizes(), ready[0]->options());
  T* out = output.data_ptr<T>();
  for_each_share<T>(Extent(output.sizes(), settings.dim), temperature, settings.log,
                    [&](const auto& share, int64_t offset) {
                      kernel(share, data.front() + offset, data.back() + offset, out + offset);
                    });
  return output;
}

/// Rows of half precision go through float32 a few at a time, while they are in the cache.
template <size_t N, class Kernel>
at::Tensor run_widened(Inputs<N> inputs, double temperature, SoftmaxSettings settings,
                       const Kernel& kernel) {
  const at::ScalarType dtype = inputs[0]->scalar_type();
  const auto format = dtype == at::kHalf ? kernels::Half::float16 : kernels::Half::bfloat16;
  std::array<c10::MaybeOwned<at::Tensor>, N> ready;
  std::array<const uint16_t*, N> data{};
  for (size_t i = 0; i < N; ++i) {
    ready[i] = borrowed_as(*inputs[i], dtype);
    data[i] = static_cast<const uint16_t*>(ready[i]->const_data_ptr());
  }
  at::Tensor output = empty_for_writing(ready[0]->sizes(), ready[0]->options());
  auto* out = static_cast<uint16_t*>(output.data_ptr());

  const auto run_share = [&](kernels::Distributions<float> rows, size_t offset) {
    const size_t end = offset + rows.count * rows.classes;
    const size_t step = std::clamp<size_t>(2048 / rows.classes, 1, rows.count) * rows.classes;
    std::vector<float> wide(N * step);
    float* last = &wide[(N - 1) * step];
    for (; offset < end; offset += step) {
      const size_t size = std::min(step, end - offset);
      rows.count = size / rows.classes;
      for (size_t i = 0; i < N; ++i) {
        kernels::widen(format, data[i] + offset, size, &wide[i * step]);
      }
      kernel(rows, wide.data(), last, last);
      kernels::narrow(format, last, size, out + offset);
    }
  };
  for_each_share<float>(Extent(output.sizes(), settings.dim), temperature, settings.log, run_share);
  return output;
}

/// Calls `kernel(distributions, first input, last input, output)` on pointers to float or double.
template <size_t N, class Kernel>
at::Tensor run_kernel(Inputs<N> inputs, double temperature, SoftmaxSettings settings,
                      const Kernel& kernel) {
  const at::ScalarType dtype = inputs[0]->scalar_type();
  if (dtype == at::kDouble) return run_directly<double>(inputs, temperature, settings, kernel);
  if (dtype != at::kFloat && Extent(inputs[0]->sizes(), settings.dim).inner == 1) {
    return run_widened(inputs, temperature, settings, kernel);
  }
  return cast(run_directly<float>(inputs, temperature, settings, kernel), dtype);
}

/// The tensors of these two are on the CPU, and not empty.
at::Tensor softmax_cpu(const at::Tensor& logits, double temperature, SoftmaxSettings settings) {
  return run_kernel<1>({&logits}, temperature, settings,
                       [](const auto& shape, const auto* x, const auto* /*x again*/, auto* y) {
                         kernels::softmax(shape, x, y);
                       });
}

at::Tensor softmax_backward_cpu(const at::Tensor& output, const at::Tensor& d_output,
                                double temperature, SoftmaxSettings settings) {
  return run_kernel<2>({&output, &d_output}, temperature, settings,
                       [](const auto& shape, const auto* y, const auto* dy, auto* dx) {
                         kernels::softmax_backward(shape, y, dy, dx);
                       });
}

/// temperature_gradient, in blocks whose sum does not depend on the number of threads.
template <class T>
at::Tensor temperature_gradient_cpu(const at::Tensor& output, const at::Tensor& d_logits,
                                    bool log) {
  const T *y = output.data_ptr<T>(), *dx = d_logits.data_ptr<T>();
  const int64_t size = output.numel();
  constexpr int64_t block = 4096;
  std::vector<double> sums((size + block - 1) / block);
  parallel_for(std::ssize(sums), elements_per_thread / block, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * block; begin < end; ++begin, at += block) {
      sums[begin] = kernels::temperature_gradient(y + at, dx + at, std::min(block, size - at), log);
    }
  });
  return cpu_scalar(std::accumulate(sums.begin(), sums.end(), 0.0), at::kDouble);
}

at::Tensor softmax_aten(const at::Tensor& logits, const at::Tensor& temperature,
                        SoftmaxSettings settings) {
  const at::Tensor x = logits.to(math_dtype(logits));
  const at::Tensor top = x.amax(settings.dim, /*keepdim=*/true);
  const at::Tensor z = (x - top).mul_(inverse_of(temperature, x.scalar_type()));
  const at::Tensor y = settings.log ? z.log_softmax(settings.dim) : z.softmax(settings.dim);
  return y.masked_fill_(top.isneginf(), settings.log ? minus_infinity : 0).to(logits.scalar_type());
}

at::Tensor softmax_backward_aten(const at::Tensor& y, const at::Tensor& dy,
                                 const at::Tensor& temperature, SoftmaxSettings settings) {
  const at::Tensor scale = inverse_of(temperature, y.scalar_type());
  if (!settings.log) return y * (dy - (y * dy).sum(settings.dim, /*keepdim=*/true)) * scale;
  const at::Tensor empty = y.isneginf().all(settings.dim, /*keepdim=*/true);
  return (dy - y.exp() * dy.sum(settings.dim, /*keepdim=*/true)).masked_fill(empty, 0) * scale;
}

/// The gradients of the logits and of the temperature.
std::vector<at::Tensor> softmax_backward(const at::Tensor& d_output, const BackwardContext& context,
                                         const CheckedTemperature& kept, SoftmaxSettings settings) {
  const double temperature = kept.value;
  const at::Tensor output = context.saved(0);
  const bool fuses = use_kernels(output) && can_fuse({d_output});
  if (fuses && !context.wants(1)) {
    return {softmax_backward_cpu(output, d_output, temperature, settings), {}};
  }
  const at::ScalarType dtype = math_dtype(output);
  if (fuses) {
    const at::Tensor y = contiguous_as(output, dtype);
    const at::Tensor dx = softmax_backward_cpu(y, d_output, temperature, settings);
    return {dx, dtype == at::kDouble ? temperature_gradient_cpu<double>(y, dx, settings.log)
                                     : temperature_gradient_cpu<float>(y, dx, settings.log)};
  }
  const auto whole = kept.with_learnt(at::GradMode::is_enabled() ? context.saved(1) : at::Tensor());
  const at::Tensor y = output.to(dtype);
  const at::Tensor dx = softmax_backward_aten(y, d_output.to(dtype), whole.tensor(), settings);
  if (!context.wants(1)) return {dx, {}};
  return {dx, temperature_gradient(settings.log ? y : y.masked_fill(y == 0, 1).log(), dx)};
}

at::Tensor fused_softmax(const at::Tensor& logits, const CheckedTemperature& temperature,
                         SoftmaxSettings settings) {
  at::Tensor output = [&] {
    const at::NoGradGuard no_grad;
    return use_kernels(logits) ? softmax_cpu(logits, temperature.value, settings)
                               : softmax_aten(logits, temperature.tensor(), settings);
  }();
  if (!needs_gradient(logits) && !temperature.learnt.defined()) return output;
  set_backward(output, "thaw::SoftmaxBackward", {logits, temperature.learnt},
               {output, temperature.learnt},
               [kept = temperature.with_learnt({}), settings](const at::Tensor& d_output,
                                                              const BackwardContext& context) {
                 return softmax_backward(d_output, context, kept, settings);
               });
  return output;
}

at::Tensor softmax_of_checked(const at::Tensor& logits, const Temperature& given,
                              const CheckedTemperature& temperature, SoftmaxSettings settings) {
  if (logits.numel() == 0) return logits.clone();
  if (can_fuse({logits, given.tensor()})) return fused_softmax(logits, temperature, settings);
  return composite_softmax(logits, given, settings.dim, settings.log).to(logits.scalar_type());
}

at::Tensor apply_softmax(std::string_view caller, const at::Tensor& logits,
                         const SoftmaxOptions& options, bool log) {
  check_floats(caller, "the logits", logits);
  const CheckedTemperature temperature =
      checked_temperature(caller, options.temperature, logits.device());
  if (options.dim < -logits.dim() || options.dim >= logits.dim()) {
    fail(caller, "dim is ", options.dim, ", but the logits have shape ", logits.sizes(), ".");
  }
  at::Tensor changed;
  const auto latest = [&]() -> const at::Tensor& { return changed.defined() ? changed : logits; };
  if (logits.scalar_type() != math_dtype(logits) && autocast_dtype(logits.device().type())) {
    changed = logits.to(at::kFloat);
  }
  if (options.mask.defined()) {
    const at::Tensor mask = checked_mask(caller, options.mask, logits.sizes(), logits);
    changed = at::where(mask, latest(), minus_infinity);
  }
  return softmax_of_checked(latest(), options.temperature, temperature,
                            {at::maybe_wrap_dim(options.dim, logits.dim()), log});
}

}  // namespace
}  // namespace detail

at::Tensor softmax(const at::Tensor& logits, const SoftmaxOptions& options) {
  return detail::apply_softmax("softmax", logits, options, /*log=*/false);
}

at::Tensor log_softmax(const at::Tensor& logits, const SoftmaxOptions& options) {
  return detail::apply_softmax("log_softmax", logits, options, /*log=*/true);
}

}  // namespace thaw
