#include "exported/continuation.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "core/messages.h"

namespace thaw {

void KeyValueCache::keep_rows(const std::vector<int64_t>& rows) {
  if (lengths_.empty()) return;
  std::vector<int64_t> lengths;
  for (const int64_t row : rows) {
    if (row < 0 || row >= std::ssize(lengths_)) {
      detail::fail("KeyValueCache::keep_rows", "there is no row ", row, " among ", lengths_.size(),
                   ".");
    }
    lengths.push_back(lengths_[row]);
  }
  const at::Tensor chosen = at::tensor(rows, at::kLong);
  for (auto* tensors : {&inputs_, &layers_}) {
    for (at::Tensor& tensor : *tensors) {
      if (tensor.defined()) tensor = tensor.index_select(0, chosen.to(tensor.device()));
    }
  }
  lengths_ = std::move(lengths);
}

namespace detail::exported {

bool can_continue(const Plan& plan) {
  std::vector<bool> is_packed(plan.values.size());
  const auto packed = [&](ValueId id) -> bool { return is_packed[id]; };
  for (const Step& step : plan.body.steps) {
    if (step.region || (!step.packed && std::ranges::any_of(step.node.reads(), packed))) {
      return false;
    }
    for (const ValueId id : step.node.results) is_packed[id] = step.packed.has_value();
  }
  if (plan.body.outputs.size() != 1 || !packed(plan.body.outputs[0])) return false;
  const auto& dims = plan.layouts[plan.body.outputs[0]].value().dims;
  return dims.size() >= 2 && dims[0] == Layout::Dim{Layout::batch} &&
         dims[1] == Layout::Dim{Layout::length};
}

Continuation::Continuation(KeyValueCache& cache, const void* model, const Tensors& inputs,
                           size_t mask)
    : cache_(cache), model_(model) {
  if (inputs[mask].dim() != 2 || inputs[mask].numel() == 0) {
    fail(continuing, "the inputs need a padding mask [batch, length] that is not empty.");
  }
  const at::Tensor real = inputs[mask] != 0;
  const auto integers = real.options().dtype(at::kLong);
  const at::Tensor places = at::arange(real.size(1), integers), ends = real.sum(1, true);
  const at::Tensor on_host = ends.cpu();
  lengths_.assign(on_host.data_ptr<int64_t>(), on_host.data_ptr<int64_t>() + real.size(0));
  if (!real.equal(places < ends) || std::ranges::min(lengths_) == 0) {
    fail(continuing, "each row needs a real token, and its padding on the right.");
  }

  std::vector<int64_t> held = cache.lengths_;
  if (held.empty()) held.resize(lengths_.size());
  if (!cache.lengths_.empty() && cache.model_ != model) {
    fail(continuing, "the cache is of another model.");
  }
  if (held.size() != lengths_.size()) {
    fail(continuing, "the batch has ", lengths_.size(), " rows and the cache has ", held.size(),
         ". Tell it with keep_rows which rows go on.");
  }
  int64_t most_new = 0;
  for (size_t row = 0; row < held.size(); ++row) {
    most_new = std::max(most_new, lengths_[row] - held[row]);
    if (lengths_[row] > held[row]) continue;
    fail(continuing, "row ", row, " has ", lengths_[row], " tokens and the cache has ", held[row],
         " of it. Each row must grow; drop a finished one with keep_rows.");
  }

  const at::Tensor begins = at::tensor(held, integers).unsqueeze(1);
  const int64_t longest_held = std::ranges::max(held);
  const at::Tensor is_held = (places < begins).narrow(1, 0, longest_held);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool has_tokens = inputs[i].dim() >= 2 && inputs[i].sizes().slice(0, 2) == real.sizes();
    inputs_.push_back(has_tokens ? inputs[i].clone() : at::Tensor());
    if (longest_held == 0) continue;
    const auto held_part = [&](const at::Tensor& x) {
      return x.narrow(1, 0, longest_held).index({is_held});
    };
    if (has_tokens != cache.inputs_[i].defined() ||
        (has_tokens && !held_part(inputs[i]).equal(held_part(cache.inputs_[i])))) {
      fail(continuing, "the rows do not start with those that the cache holds. Use a new cache.");
    }
  }

  new_positions_ = real & (places >= begins);
  last_positions_ = places == ends - 1;
  const at::Tensor indices = new_positions_.nonzero();
  rows_ = indices.select(1, 0);
  positions_ = indices.select(1, 1);
  const at::Tensor wanted = begins + at::arange(most_new, integers), counts = ends - begins;
  is_query_ = wanted < ends;
  query_positions_ = wanted.minimum(ends - 1);
  query_tokens_ = counts.cumsum(0) - counts + query_positions_ - begins;
}

at::Tensor Continuation::extend(const at::Tensor& packed, at::ScalarType dtype) {
  const int64_t batch = new_positions_.size(0), length = new_positions_.size(1);
  if (cache_.lengths_.empty()) cache_.layers_.resize(next_layer_);
  if (next_layer_ == cache_.layers_.size()) {
    if (!cache_.lengths_.empty()) fail(continuing, "the cache was filled for another output.");
    // Zeros, since a masked NaN would still spread.
    cache_.layers_.push_back(
        at::zeros({batch, packed.size(1), std::max(length, cache_.capacity_), packed.size(3)},
                  packed.options().dtype(dtype)));
  }
  at::Tensor& all = cache_.layers_[next_layer_++];
  if (all.size(2) < length) all = at::constant_pad_nd(all, {0, 0, 0, length * 3 / 2 - all.size(2)});
  all.transpose(1, 2).index_put_({rows_, positions_},
                                 packed.squeeze(0).transpose(0, 1).to(all.scalar_type()));
  return all.narrow(2, 0, length).to(dtype);
}

at::Tensor Continuation::bias_for(const c10::IValue& given, bool is_causal, at::ScalarType dtype) {
  const at::Tensor mask = given.isTensor() ? given.toTensor() : at::Tensor();
  for (const Bias& known : biases_) {
    if (known.mask.is_same(mask) && known.is_causal == is_causal) return known.bias.to(dtype);
  }
  const int64_t batch = new_positions_.size(0), length = new_positions_.size(1);
  const at::Tensor queries = query_positions_.view({batch, 1, -1, 1});
  const at::Tensor is_later = at::arange(length, queries.options()) > queries;
  at::Tensor bias = at::zeros(is_later.sizes(), is_later.options().dtype(at::kFloat));
  if (mask.defined()) {
    const int64_t heads = mask.dim() > 2 ? mask.size(-3) : 1;
    const at::Tensor part = mask.expand({batch, heads, length, length})
                                .gather(2, queries.expand({batch, heads, -1, length}));
    bias = part.is_floating_point() ? part : at::where(part, bias, -INFINITY);
  }
  // So far below the best of its row, a key has a probability of exactly zero.
  constexpr double hidden = 5000;
  if (!is_causal && (is_later & (bias > bias.amax(-1, true) - hidden)).any().item<bool>()) {
    fail(continuing, "the model's attention sees later tokens, so it is not causal.");
  }
  biases_.push_back({mask, is_causal, bias.masked_fill(is_later, -INFINITY).to(dtype)});
  return biases_.back().bias;
}

at::Tensor Continuation::attend(const std::vector<c10::IValue>& arguments) {
  // Under autocast, rotary positions leave the queries and keys wider than the values.
  const at::ScalarType dtype = arguments[2].toTensor().scalar_type();
  const at::Tensor bias = bias_for(arguments[3], arguments[5].toBool(), dtype);
  const at::Tensor keys = extend(arguments[1].toTensor(), dtype);
  const at::Tensor values = extend(arguments[2].toTensor(), dtype);

  const bool are_even = is_query_.numel() == rows_.numel();
  const at::Tensor by_token = arguments[0].toTensor().squeeze(0).transpose(0, 1).to(dtype);
  const at::Tensor queries =
      (are_even ? by_token : by_token.index_select(0, query_tokens_.flatten()))
          .unflatten(0, is_query_.sizes());
  const at::Tensor result =
      at::scaled_dot_product_attention(queries.transpose(1, 2), keys, values, bias, 0, false,
                                       arguments[6].toOptional<double>(), arguments[7].toBool())
          .transpose(1, 2);
  return (are_even ? result.flatten(0, 1) : result.index({is_query_})).transpose(0, 1).unsqueeze(0);
}

void Continuation::commit() {
  cache_.model_ = model_;
  cache_.lengths_ = lengths_;
  cache_.inputs_ = inputs_;
}

at::Tensor Continuation::last_of(const at::Tensor& output) const {
  return output.index({last_positions_.to(output.device())});
}

}  // namespace detail::exported
}  // namespace thaw
