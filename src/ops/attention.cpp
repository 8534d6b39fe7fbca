#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "compat/parallel.h"
#include "core/messages.h"
#include "ops/backend.h"

namespace thaw::detail {
namespace {

using ops::Packing;

// [tokens, heads · width] to [batch, heads, length, width], and back.
at::Tensor split_heads(const Packing& packing, const at::Tensor& packed, int64_t heads) {
  return packing.unpack(packed.unflatten(1, {heads, packed.size(1) / heads})).transpose(1, 2);
}

at::Tensor join_heads(const Packing& packing, const at::Tensor& padded) {
  return packing.pack(padded.transpose(1, 2)).flatten(1);
}

// Broadcasts to [batch, heads, query, key]. Padding also attends to padding, lest it divide by
// zero.
at::Tensor visible_keys(const at::Tensor& mask, bool causal) {
  if (!causal) return (mask | ~mask.any(1, /*keepdim=*/true)).unsqueeze(1).unsqueeze(1);
  return (mask.unsqueeze(1) | ~mask.unsqueeze(2)).tril().unsqueeze(1);
}

// Calls visit(head, offset of its first element, of its square in [heads, pairs], scratch) for each
// head of each row, in parallel.
template <class Visit>
void for_each_head(const std::vector<int64_t>& starts, const Projections& projections,
                   const kernels::DropoutMask& dropout, const Visit& visit) {
  const int64_t heads = projections.heads;
  const int64_t stride = projections.query.size(1);
  const int64_t width = stride / heads;
  const auto* query = projections.query.data_ptr<float>();
  const auto* key = projections.key.data_ptr<float>();
  const auto* value = projections.value.data_ptr<float>();
  const at::Tensor& bias = projections.bias;
  const int64_t pairs = bias.defined() ? bias.size(1) : 0;

  // Threads split the tokens' heads evenly, and each takes the heads that start in its share.
  parallel_for(starts.back() * heads, 1, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch;
    int64_t place = 0, first_pair = 0;
    kernels::AttentionHead head{.width = width,
                                .stride = stride,
                                .dropout = dropout,
                                .causal = projections.causal,
                                .scale = static_cast<float>(projections.scale)};
    for (size_t row = 0; row + 1 < starts.size() && place < end; ++row) {
      head.length = starts[row + 1] - starts[row];
      for (int64_t index = 0; index < heads && head.length > 0; ++index) {
        if (place >= begin && place < end) {
          const int64_t offset = starts[row] * stride + index * width;
          head.query = query + offset;
          head.key = key + offset;
          head.value = value + offset;
          const int64_t square = index * pairs + first_pair;
          if (bias.defined()) {
            head.bias = bias.data_ptr<float>() + (bias.size(0) == 1 ? first_pair : square);
          }
          scratch.resize(std::max<size_t>(scratch.size(), head.scratch_size()));
          visit(head, offset, square, scratch.data());
        }
        place += head.length;
        head.first_probability += head.length * head.length;
      }
      first_pair += head.length * head.length;
    }
  });
}

// For second derivatives: the first ones as a graph of ATen's operations.
torch::autograd::variable_list differentiable_attention_gradients(
    const Packing& packing, Projections projections, const kernels::DropoutMask& dropout,
    const at::Tensor& gradient) {
  torch::autograd::variable_list inputs;
  for (at::Tensor* input :
       {&projections.query, &projections.key, &projections.value, &projections.bias}) {
    if (!input->defined()) continue;
    *input = input->requires_grad() ? input->alias() : input->detach().requires_grad_();
    inputs.push_back(*input);
  }
  const at::Tensor output = attend_step_by_step(
      packing, projections, [&](const at::Tensor& all, const at::Tensor& pairs) {
        return all.masked_scatter(pairs, apply_dropout_mask(all.masked_select(pairs), dropout));
      });
  return torch::autograd::grad({output}, inputs, {gradient}, true, /*create_graph=*/true);
}

// On contiguous float32.
struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& query,
                            const at::Tensor& key, const at::Tensor& value,
                            const std::optional<at::Tensor>& bias, int64_t heads, bool causal,
                            double scale, const Packing& packing,
                            const kernels::DropoutMask& dropout) {
    const std::vector<int64_t>& starts = packing.row_starts();
    context->save_for_backward({query, key, value, bias.value_or(at::Tensor())});
    context->saved_data = {{"heads", heads},
                           {"causal", causal},
                           {"scale", scale},
                           {"starts", starts},
                           {"probability", dropout.probability},
                           {"seed", std::bit_cast<int64_t>(dropout.seed)}};
    at::Tensor output = at::empty(query.sizes(), query.options());
    auto* result = output.data_ptr<float>();
    for_each_head(starts, {query, key, value, heads, causal, scale, bias.value_or(at::Tensor())},
                  dropout,
                  [&](const kernels::AttentionHead& head, int64_t offset, int64_t, float* scratch) {
                    kernels::attention_forward(head, result + offset, scratch);
                  });
    return output;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const Projections projections{saved[0],
                                  saved[1],
                                  saved[2],
                                  data["heads"].toInt(),
                                  data["causal"].toBool(),
                                  data["scale"].toDouble(),
                                  saved[3]};
    const std::vector<int64_t> starts = data["starts"].toIntVector();
    const kernels::DropoutMask dropout{data["probability"].toDouble(),
                                       std::bit_cast<uint64_t>(data["seed"].toInt())};
    const at::Tensor gradient = in_plain_memory(gradients[0]);

    torch::autograd::variable_list result;
    if (at::GradMode::is_enabled()) {
      const at::Tensor lengths = at::tensor(starts).diff().unsqueeze(1);
      const Packing packing(at::arange(lengths.max().item()) < lengths);
      result = differentiable_attention_gradients(packing, projections, dropout, gradient);
    } else {
      for (int i = 0; i < 3; ++i) result.push_back(at::empty(saved[i].sizes(), saved[i].options()));
      const at::Tensor& bias = projections.bias;
      const at::Tensor d_bias = bias.defined() && bias.requires_grad()
                                    ? bias.new_empty({projections.heads, bias.size(1)})
                                    : at::Tensor();
      const kernels::AttentionGradients all{gradient.data_ptr<float>(), result[0].data_ptr<float>(),
                                            result[1].data_ptr<float>(),
                                            result[2].data_ptr<float>()};
      for_each_head(
          starts, projections, dropout,
          [&](const kernels::AttentionHead& head, int64_t at, int64_t square, float* scratch) {
            kernels::attention_backward(
                head,
                {all.output + at, all.query + at, all.key + at, all.value + at,
                 d_bias.defined() ? d_bias.data_ptr<float>() + square : nullptr},
                scratch);
          });
      if (d_bias.defined()) result.push_back(d_bias.sum_to_size(bias.sizes()));
    }
    result.resize(9);
    return result;
  }
};

void check_attention(const Packing& packing, const Projections& projections, double dropout) {
  constexpr std::string_view caller = "ops::attention";
  const auto& [query, key, value, heads, causal, scale, bias] = projections;
  check_probability(caller, dropout);
  if (packing.shape().size() != 2) {
    fail(caller, "the mask has shape ", packing.shape(), ", but must be [batch, length].");
  }
  if (query.dim() != 2 || query.size(0) != packing.tokens() || key.sizes() != query.sizes() ||
      value.sizes() != query.sizes()) {
    fail(caller, "query, key and value have shapes ", query.sizes(), ", ", key.sizes(), " and ",
         value.sizes(), ", but each must be [", packing.tokens(), ", width]. Pack them first.");
  }
  if (heads < 1 || query.size(1) % heads != 0) {
    fail(caller, heads, " heads do not divide the width of ", query.size(1), ".");
  }
}

}  // namespace

at::Tensor attend(const Packing& packing, const Projections& projections, double dropout) {
  const auto& [query, key, value, heads, causal, scale, bias] = projections;
  const auto dense = [](const at::Tensor& x) { return x.to(at::kFloat).contiguous(); };
  return AttentionFunction::apply(dense(query), dense(key), dense(value),
                                  bias.defined() ? std::optional(dense(bias)) : std::nullopt, heads,
                                  causal, scale, packing, draw_dropout_mask(dropout))
      .to(query.scalar_type());
}

at::Tensor attend_step_by_step(const Packing& packing, const Projections& projections,
                               const ProbabilityEdit& edit) {
  const at::Tensor query = split_heads(packing, projections.query, projections.heads);
  const at::Tensor key = split_heads(packing, projections.key, projections.heads);
  const at::Tensor value = split_heads(packing, projections.value, projections.heads);
  const at::Tensor mask = packing.mask();
  const at::Tensor keys = visible_keys(mask, projections.causal);

  const double divisor = projections.scale != 0 ? 1 / projections.scale : std::sqrt(query.size(3));
  at::Tensor scores = (query / divisor).matmul(key.transpose(2, 3));
  const at::Tensor pairs = (keys & mask.unsqueeze(1).unsqueeze(3)).expand_as(scores);
  if (const at::Tensor& bias = projections.bias; bias.defined()) {
    const at::Tensor all = Packing(mask.unsqueeze(1) & mask.unsqueeze(2)).unpack(bias.t());
    scores = scores + all.movedim(3, 1).clamp_min(std::numeric_limits<float>::lowest());
  }
  const at::Tensor probabilities =
      scores.masked_fill(~keys, -std::numeric_limits<double>::infinity()).softmax(3) * pairs;
  return join_heads(packing, edit(probabilities, pairs).matmul(value));
}

}  // namespace thaw::detail

namespace thaw::ops {

at::Tensor plain::attention(const Packing& packing, const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value, const AttentionOptions& options) {
  detail::check_attention(packing, {query, key, value, options.heads}, options.dropout);
  const auto split = [&](const at::Tensor& x) {
    return detail::split_heads(packing, x, options.heads);
  };
  return detail::join_heads(
      packing, at::scaled_dot_product_attention(
                   split(query), split(key), split(value),
                   detail::visible_keys(packing.mask(), options.causal), options.dropout));
}

at::Tensor attention(const Packing& packing, const at::Tensor& query, const at::Tensor& key,
                     const at::Tensor& value, const AttentionOptions& options) {
  const detail::Projections projections{query, key, value, options.heads, options.causal};
  detail::check_attention(packing, projections, options.dropout);
  const std::array operands{query, key, value};
  if (std::ranges::all_of(operands, detail::takes_kernels)) {
    return detail::attend(packing, projections, options.dropout);
  }
  if (std::ranges::all_of(operands, detail::takes_device_attention)) {
    return detail::attend_on_device(packing, projections, options.dropout);
  }
  return plain::attention(packing, query, key, value, options);
}

}  // namespace thaw::ops
