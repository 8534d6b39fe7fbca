#include "fast/routes.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include <thaw/ops/elementwise.h>
#include <thaw/softmax/cross_entropy.h>
#include <thaw/softmax/softmax.h>

#include "compat/autocast.h"
#include "compat/tensor.h"
#include "ops/backend.h"
#include "ops/products.h"
#include "ops/tile_product.h"

namespace thaw::detail {
namespace {

// Below these sizes a node of thaw's costs more than it saves.
constexpr int64_t least_multiplications = int64_t{1} << 23;
constexpr int64_t least_for_dropout = 1 << 12;
constexpr int64_t least_for_gelu = 1 << 15;
constexpr int64_t least_for_softmax = 1 << 16;
/// Beyond this length, attention's square no longer fits the processor's cache.
constexpr int64_t most_for_attention = 256;

/// libtorch makes such a row NaN, and thaw zeros.
bool has_impossible_row(const at::Tensor& logits) {
  const float* values = logits.data_ptr<float>();
  const int64_t classes = logits.size(-1);
  for (int64_t first = 0; first < logits.numel(); first += classes) {
    const auto is_masked = [](float logit) { return logit == -INFINITY; };
    if (std::all_of(values + first, values + first + classes, is_masked)) return true;
  }
  return false;
}

at::Tensor run_linear(ArgumentsRef arguments) {
  const at::Tensor x = tensor_at(arguments, 0), weight = tensor_at(arguments, 1);
  if (x.size(-1) != weight.size(1)) return {};
  // The rows of masked tokens have a gradient of exactly zero.
  return linear_skipping_rows(x, weight, tensor_at(arguments, 2), /*live_share=*/0.85);
}

// dropout(input, p, train)
bool takes_dropout(ArgumentsRef arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const double probability = arguments[1].toDouble();
  return arguments[2].toBool() && probability > 0 && probability < 1 && takes_kernels(x) &&
         x.numel() >= least_for_dropout && x.is_contiguous();
}

at::Tensor run_dropout(ArgumentsRef arguments) {
  return ops::dropout(arguments[0].toTensor(), arguments[1].toDouble());
}

// gelu(self, approximate)
bool takes_gelu(ArgumentsRef arguments) { return is_large_float(arguments[0], least_for_gelu); }

at::Tensor run_gelu(ArgumentsRef arguments) {
  const std::string_view form = arguments[1].toStringView();
  if (form != "none" && form != "tanh") return {};
  return ops::gelu(arguments[0].toTensor(),
                   form == "tanh" ? ops::GeluForm::tanh : ops::GeluForm::erf);
}

// softmax(self, dim, dtype), and log_softmax
bool takes_softmax(ArgumentsRef arguments) {
  if (!is_large_float(arguments[0], least_for_softmax) ||
      arguments[2].toOptional<at::ScalarType>().value_or(at::kFloat) != at::kFloat)
    return false;
  const int64_t dim = arguments[1].toInt();
  return dim == -1 || dim == arguments[0].toTensor().dim() - 1;
}

template <auto Softmax>
at::Tensor run_softmax(ArgumentsRef arguments) {
  const at::Tensor& logits = arguments[0].toTensor();
  return has_impossible_row(logits) ? at::Tensor() : Softmax(logits, {});
}

// cross_entropy_loss(self, target, weight, reduction, ignore_index, label_smoothing)
bool takes_cross_entropy(ArgumentsRef arguments) {
  const at::Tensor &logits = arguments[0].toTensor(), &labels = arguments[1].toTensor();
  return is_large_float(arguments[0], least_for_softmax) && logits.dim() == 2 &&
         logits.size(1) > 1 && labels.is_cpu() && labels.scalar_type() == at::kLong &&
         labels.dim() == 1 && labels.size(0) == logits.size(0) &&
         !tensor_at(arguments, 2).defined() && arguments[5].toDouble() == 0;
}

at::Tensor run_cross_entropy(ArgumentsRef arguments) {
  const at::Tensor &logits = arguments[0].toTensor(), &labels = arguments[1].toTensor();
  const int64_t reduction = arguments[3].toInt(), ignored = arguments[4].toSymInt().expect_int();
  const at::Tensor counted = labels.masked_select(labels != ignored);
  if (counted.numel() == 0 || counted.min().item<int64_t>() < 0 ||
      counted.max().item<int64_t>() >= logits.size(1) || has_impossible_row(logits)) {
    return {};
  }
  // thaw's keeps the logits for backward, and libtorch's lets the caller change them.
  return cross_entropy(needs_gradient(logits) ? logits.clone() : logits, labels,
                       {.reduction = reduction == at::Reduction::Mean  ? Reduction::mean
                                     : reduction == at::Reduction::Sum ? Reduction::sum
                                                                       : Reduction::none,
                        .ignore_index = ignored});
}

// scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, ...)
// Without dropout libtorch has a fused kernel of its own. With a mask, its parts are routed.
bool takes_attention(ArgumentsRef arguments) {
  const at::Tensor& query = arguments[0].toTensor();
  const auto is_like_query = [&](const c10::IValue& value) {
    const at::Tensor& x = value.toTensor();
    return x.scalar_type() == at::kFloat && takes_kernels(x) && x.sizes() == query.sizes();
  };
  const double dropout = arguments[4].toDouble();
  return query.dim() == 4 && query.numel() >= least_for_dropout &&
         query.size(2) <= most_for_attention &&
         std::ranges::all_of(arguments.slice(0, 3), is_like_query) &&
         !tensor_at(arguments, 3).defined() && dropout > 0 && dropout < 1 &&
         arguments[6].isNone() && !autocast_dtype(at::kCPU);
}

at::Tensor run_attention(ArgumentsRef arguments) {
  for (int index = 0; index < 3; ++index) {
    if (!is_all_finite(tensor_at(arguments, index))) return {};  // libtorch's spreads a hidden NaN.
  }
  const auto sizes = arguments[0].toTensor().sizes();
  const int64_t batch = sizes[0], heads = sizes[1], length = sizes[2], width = sizes[3];
  const auto tokens = [&](int index) {
    return tensor_at(arguments, index).transpose(1, 2).reshape({batch * length, heads * width});
  };
  const auto packing = ops::Packing::from_lengths(std::vector<int64_t>(batch, length));
  return ops::attention(packing, tokens(0), tokens(1), tokens(2),
                        {heads, arguments[4].toDouble(), arguments[5].toBool()})
      .view({batch, length, heads, width})
      .transpose(1, 2)
      .contiguous();
}

constexpr FastRoute linear_route = {nullptr, run_linear};
constexpr FastRoute dropout_route = {takes_dropout, run_dropout};
constexpr FastRoute gelu_route = {takes_gelu, run_gelu};
constexpr FastRoute softmax_route = {takes_softmax, run_softmax<softmax>};
constexpr FastRoute log_softmax_route = {takes_softmax, run_softmax<log_softmax>};
constexpr FastRoute cross_entropy_route = {takes_cross_entropy, run_cross_entropy};
constexpr FastRoute attention_route = {takes_attention, run_attention};

constexpr std::pair<Operator, const FastRoute*> routes[] = {
    {Operator::linear, &linear_route},
    {Operator::dropout, &dropout_route},
    {Operator::gelu, &gelu_route},
    {Operator::softmax, &softmax_route},
    {Operator::log_softmax, &log_softmax_route},
    {Operator::cross_entropy, &cross_entropy_route},
    {Operator::attention, &attention_route},
    {Operator::max_pool, &max_pool_route},
    {Operator::batch_norm, &batch_norm_route},
};

}  // namespace

const FastRoute* find_fast_route(Operator op) {
  for (const auto& [its_op, route] : routes) {
    if (its_op == op) return route;
  }
  return nullptr;
}

bool is_large_float(const c10::IValue& value, int64_t least) {
  const at::Tensor& x = value.toTensor();
  return x.scalar_type() == at::kFloat && takes_kernels(x) && x.numel() >= least &&
         x.is_contiguous();
}

bool is_large_product(const at::Tensor& x, int64_t columns) {
  // Where the BLAS is the fastest there is, only rows without a gradient are saved, as of padding.
  const bool is_likely_to_gain = x.dim() > 2 || !blas_is_fastest() ||
                                 (x.dim() == 2 && tiles_are_fastest(x.size(0), x.size(1), columns));
  return x.numel() * columns >= least_multiplications * (is_likely_to_gain ? 1 : 16) &&
         takes_kernels(x);
}

}  // namespace thaw::detail
