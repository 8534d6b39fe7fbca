// The routes for convolutional networks. Backward is libtorch's own, which is as fast as memory.
#include <cmath>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "compat/parallel.h"
#include "fast/routes.h"
#include "kernels/planes.h"
#include "softmax/backend.h"

namespace thaw::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t least_for_images = 1 << 16;

/// With one channel or one pixel, libtorch may take a contiguous tensor for one with channels last.
bool is_large_image(const c10::IValue& value) {
  const at::Tensor& x = value.toTensor();
  return is_large_float(value, least_for_images) && x.dim() == 4 && x.size(1) > 1 &&
         x.size(2) * x.size(3) >= 16 && x.size(2) * x.size(3) < INT32_MAX;
}

struct MaxPool : torch::autograd::Function<MaxPool> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, kernels::PoolAxis rows,
                            kernels::PoolAxis columns) {
    const at::DimVector shape = {x.size(0), x.size(1), rows.outputs(), columns.outputs()};
    at::Tensor y = empty_for_writing(shape, x.options());
    const at::Tensor places = empty_for_writing(shape, x.options().dtype(at::kLong));
    const int64_t in = rows.size * columns.size, out = shape[2] * shape[3];
    const auto* from = x.data_ptr<float>();
    auto* to = y.data_ptr<float>();
    auto* found = places.data_ptr<int64_t>();
    parallel_for(shape[0] * shape[1], 1, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        kernels::max_pool(rows, columns, from + plane * in, to + plane * out, found + plane * out);
      }
    });
    context->save_for_backward({x, places});
    context->saved_data = {{"kernel", std::vector{rows.kernel, columns.kernel}},
                           {"stride", std::vector{rows.stride, columns.stride}},
                           {"padding", std::vector{rows.padding, columns.padding}}};
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    auto& data = context->saved_data;
    return {at::max_pool2d_with_indices_backward(
                gradients[0], saved[0], data["kernel"].toIntVector(), data["stride"].toIntVector(),
                data["padding"].toIntVector(), 1, /*ceil_mode=*/false, saved[1]),
            {},
            {}};
  }
};

float* values_of(const std::optional<at::Tensor>& tensor) {
  return tensor ? tensor->data_ptr<float>() : nullptr;
}

struct BatchNorm : torch::autograd::Function<BatchNorm> {
  struct Running {
    float* mean;
    float* variance;
    double momentum;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const std::optional<at::Tensor>& weight,
                            const std::optional<at::Tensor>& bias, Running running, double eps) {
    const int64_t channels = x.size(1), size = x.size(2) * x.size(3);
    const kernels::Channel channel{x.size(0), size, channels * size};
    const auto count = static_cast<double>(channel.count * size);
    at::Tensor y = empty_for_writing(x.sizes(), x.options());
    const at::Tensor means = x.new_empty({channels}), inverse_deviations = x.new_empty({channels});
    const float *from = values_of(x), *scales = values_of(weight), *shifts = values_of(bias);
    float *to = values_of(y), *mean = values_of(means), *inverse = values_of(inverse_deviations);
    parallel_for(channels, 1, [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        const kernels::Moments moments = kernels::moments_of(channel, from + c * size);
        mean[c] = static_cast<float>(moments.mean);
        inverse[c] = static_cast<float>(1 / std::sqrt(moments.variance + eps));
        kernels::normalize(channel, from + c * size, mean[c], inverse[c] * (scales ? scales[c] : 1),
                           shifts ? shifts[c] : 0, to + c * size);
        const auto follow = [&](float* values, double now) {
          if (values) values[c] = static_cast<float>(std::lerp(values[c], now, running.momentum));
        };
        follow(running.mean, moments.mean);
        follow(running.variance, moments.variance * count / (count - 1));
      }
    });
    context->save_for_backward({x, weight.value_or(at::Tensor()), means, inverse_deviations});
    context->saved_data = {{"eps", eps}, {"has_bias", bias.has_value()}};
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const at::Tensor &x = saved[0], &weight = saved[1];
    const std::array wanted = {context->needs_input_grad(0), weight.defined(),
                               context->saved_data["has_bias"].toBool()};
    const auto [dx, d_weight, d_bias] = at::native_batch_norm_backward(
        gradients[0], x, weight, {}, {}, saved[2], saved[3],
        /*train=*/true, context->saved_data["eps"].toDouble(), wanted);
    return {dx, d_weight, d_bias, {}, {}};
  }
};

}  // namespace

// max_pool2d(self, kernel_size, stride, padding, dilation, ceil_mode)
const FastRoute max_pool_route = {
    [](ArgumentsRef arguments) { return is_large_image(arguments[0]) && !arguments[5].toBool(); },
    [](ArgumentsRef arguments) -> at::Tensor {
      const at::Tensor& x = arguments[0].toTensor();
      std::array<kernels::PoolAxis, 2> axes{};
      for (size_t i = 0; i < axes.size(); ++i) {
        const auto setting = [&](int place, int64_t if_empty) {
          const auto values = arguments[place].toDimVector();
          return values.empty() ? if_empty : values.size() > 2 ? -1 : values[i % values.size()];
        };
        auto& [size, kernel, stride, padding] = axes.at(i);
        axes.at(i) = {x.sizes()[2 + i], setting(1, -1), setting(2, setting(1, -1)), setting(3, -1)};
        if (kernel < 1 || kernel > size || stride < 1 || stride > size || padding < 0 ||
            2 * padding > kernel || setting(4, -1) != 1) {
          return {};
        }
      }
      return MaxPool::apply(x, axes[0], axes[1]);
    }};

// batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps, ...)
const FastRoute batch_norm_route = {
    [](ArgumentsRef arguments) {
      const auto has_one_for_each_channel = [&](const c10::IValue& value) {
        if (value.isNone() || !value.toTensor().defined()) return true;
        return is_large_float(value, 0) && value.toTensor().dim() == 1 &&
               value.toTensor().size(0) == arguments[0].toTensor().size(1);
      };
      return arguments[5].toBool() && arguments[7].toDouble() > 0 && is_large_image(arguments[0]) &&
             std::ranges::all_of(arguments.slice(1, 4), has_one_for_each_channel);
    },
    [](ArgumentsRef arguments) {
      const auto optional = [&](int place) {
        const at::Tensor tensor = tensor_at(arguments, place);
        return tensor.defined() ? std::optional(tensor) : std::nullopt;
      };
      const BatchNorm::Running running{values_of(optional(3)), values_of(optional(4)),
                                       arguments[6].toDouble()};
      return BatchNorm::apply(arguments[0].toTensor(), optional(1), optional(2), running,
                              arguments[7].toDouble());
    }};

}  // namespace thaw::detail
