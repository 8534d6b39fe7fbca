#include "kernels/softmax.h"

#include <array>
#include <cstdint>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/softmax/softmax.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/parallel.h"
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
  const int64_t grain = elements_per_thread / extent.classes;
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

template <class T, size_t N, class Kernel>
at::Tensor run_directly(std::array<at::Tensor, N> inputs, double temperature,
                        SoftmaxSettings settings, const Kernel& kernel) {
  std::array<const T*, N> data{};
  for (size_t i = 0; i < N; ++i) {
    inputs[i] = contiguous_as(inputs[i], c10::CppTypeToScalarType<T>::value);
    data[i] = inputs[i].template data_ptr<T>();
  }
  const at::Tensor output = empty_for_writing(inputs[0].sizes(), inputs[0].options());
  T* out = output.data_ptr<T>();
  for_each_share<T>(Extent(output.sizes(), settings.dim), temperature, settings.log,
                    [&](const auto& share, int64_t offset) {
                      kernel(share, data.front() + offset, data.back() + offset, out + offset);
                    });
  return output;
}

/// Rows of half precision go through float32 a few at a time, while they are in the cache.
template <size_t N, class Kernel>
at::Tensor run_widened(std::array<at::Tensor, N> inputs, double temperature,
                       SoftmaxSettings settings, const Kernel& kernel) {
  const at::ScalarType dtype = inputs[0].scalar_type();
  const auto format = dtype == at::kHalf ? kernels::Half::float16 : kernels::Half::bfloat16;
  std::array<const uint16_t*, N> data{};
  for (size_t i = 0; i < N; ++i) {
    inputs[i] = contiguous_as(inputs[i], dtype);
    data[i] = static_cast<const uint16_t*>(inputs[i].const_data_ptr());
  }
  const at::Tensor output = empty_for_writing(inputs[0].sizes(), inputs[0].options());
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
at::Tensor run_kernel(const std::array<at::Tensor, N>& inputs, double temperature,
                      SoftmaxSettings settings, const Kernel& kernel) {
  const at::ScalarType dtype = inputs[0].scalar_type();
  if (dtype == at::kDouble) return run_directly<double>(inputs, temperature, settings, kernel);
  if (dtype != at::kFloat && Extent(inputs[0].sizes(), settings.dim).inner == 1) {
    return run_widened(inputs, temperature, settings, kernel);
  }
  return run_directly<float>(inputs, temperature, settings, kernel).to(dtype);
}

/// The tensors of these two are on the CPU, and not empty.
at::Tensor softmax_cpu(const at::Tensor& logits, double temperature, SoftmaxSettings settings) {
  return run_kernel<1>({logits}, temperature, settings,
                       [](const auto& shape, const auto* x, const auto* /*x again*/, auto* y) {
                         kernels::softmax(shape, x, y);
                       });
}

at::Tensor softmax_backward_cpu(const at::Tensor& output, const at::Tensor& d_output,
                                double temperature, SoftmaxSettings settings) {
  return run_kernel<2>({output, d_output}, temperature, settings,
                       [](const auto& shape, const auto* y, const auto* dy, auto* dx) {
                         kernels::softmax_backward(shape, y, dy, dx);
                       });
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

struct Softmax : torch::autograd::Function<Softmax> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& logits,
                            const at::Tensor& temperature, SoftmaxSettings settings) {
    at::Tensor output = use_kernels(logits)
                            ? softmax_cpu(logits, temperature.item<double>(), settings)
                            : softmax_aten(logits, temperature, settings);
    context->save_for_backward({output, temperature});
    context->saved_data["dim"] = settings.dim;
    context->saved_data["log"] = settings.log;
    return output;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const at::Tensor &output = saved[0], &temperature = saved[1];
    const SoftmaxSettings settings{context->saved_data["dim"].toInt(),
                                   context->saved_data["log"].toBool()};
    const bool learns_temperature = context->needs_input_grad(1);
    const bool fuses = use_kernels(output) && can_fuse({gradients[0]});
    if (fuses && !learns_temperature) {
      return {
          softmax_backward_cpu(output, gradients[0], temperature.item<double>(), settings), {}, {}};
    }

    const at::Tensor y = output.to(math_dtype(output));
    const at::Tensor dy = gradients[0].to(y.scalar_type());
    const at::Tensor dx = fuses ? softmax_backward_cpu(y, dy, temperature.item<double>(), settings)
                                : softmax_backward_aten(y, dy, temperature, settings);
    at::Tensor d_temperature;
    if (learns_temperature) {
      d_temperature = temperature_gradient(settings.log ? y : y.masked_fill(y == 0, 1).log(), dx);
    }
    return {dx.to(output.scalar_type()), d_temperature, {}};
  }
};

at::Tensor apply_softmax(std::string_view caller, at::Tensor logits, const SoftmaxOptions& options,
                         bool log) {
  check_floats(caller, "the logits", logits);
  const at::Tensor temperature = checked_temperature(caller, options.temperature);
  if (options.dim < -logits.dim() || options.dim >= logits.dim()) {
    fail(caller, "dim is ", options.dim, ", but the logits have shape ", logits.sizes(), ".");
  }
  if (autocast_dtype(logits.device().type())) logits = logits.to(math_dtype(logits));
  if (options.mask.defined()) {
    const at::Tensor mask = checked_mask(caller, options.mask, logits.sizes(), logits);
    logits = at::where(mask, logits, minus_infinity);
  }
  if (logits.numel() == 0) return logits.clone();
  if (!can_fuse({logits, options.temperature.tensor()})) {
    return composite_softmax(logits, options.temperature, options.dim, log)
        .to(logits.scalar_type());
  }
  return Softmax::apply(logits, temperature,
                        SoftmaxSettings{at::maybe_wrap_dim(options.dim, logits.dim()), log});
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
