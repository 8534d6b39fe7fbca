#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/softmax/softmax.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/composite.h"
#include "softmax/softmax_cpu.h"

namespace thaw {
namespace detail {
namespace {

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
