#include "exported/demand.h"

#include <ATen/ATen.h>

#include "exported/head_loss.h"

namespace thaw::detail::exported {
namespace {

// scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, ...)
constexpr size_t attention_mask = 3, attention_is_causal = 5;

/// One of each run of elements that are the same in memory.
at::Tensor without_repeats(at::Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

}  // namespace

std::optional<Demand> find_demand(const Graph& graph, const Node& node, size_t operand,
                                  const Layout& layout) {
  using enum Demand::Kind;
  if (node.kind == Node::Kind::head_loss && operand == head_loss::x && layout.is_feature(-1)) {
    return Demand{head_rows, operand, layout, {head_loss::labels}};
  }
  if (node.is({"scaled_dot_product_attention"}) && (operand == 1 || operand == 2) &&
      layout.is_feature(-1) && node.operands[attention_mask].value) {
    return Demand{keys, operand, layout, {attention_mask}};
  }
  if (node.is({"mul", "mul_"}) && node.operands[1 - operand].value) {
    return Demand{scaled, operand, layout, {1 - operand}};
  }
  if (node.is({"where"}) && operand > 0)
    return Demand{operand == 1 ? chosen : unchosen, operand, layout, {0}};
  if (operand != 0) return std::nullopt;
  if (node.is({"masked_fill", "masked_fill_"})) return Demand{unchosen, operand, layout, {1}};
  if (node.is({"cross_entropy_loss", "nll_loss_nd", "nll_loss"}) && layout.is_feature(1) &&
      !graph.values[node.operands[1].value.value()].is_floating()) {
    return Demand{labelled, operand, layout, {1}};
  }
  if (!node.is({"select", "slice", "narrow", "index", "gather", "index_select", "take_along_dim",
                "masked_select"})) {
    return std::nullopt;
  }
  Demand demand{moved, operand, layout};
  for (size_t i = 1; i < node.operands.size(); ++i) demand.deciders.push_back(i);
  return demand;
}

// A row with no real token may come from a mask that is the other way round, so it is kept whole.
Survey::Survey(const at::Tensor& real, bool is_for_device)
    : real_(real),
      live_((real | ~real.any(1, /*keepdim=*/true)).contiguous()),
      is_for_device_(is_for_device) {}

void Survey::note_if_plain(ValueId id, const at::Tensor& mask, const at::Tensor& visible) {
  const at::Tensor is_open = mask.is_floating_point() ? mask == 0 : mask;
  const at::Tensor is_idle = ~(real_.unsqueeze(1) & real_.unsqueeze(2)).unsqueeze(1);
  if ((is_open | is_idle).all().item<bool>()) {
    found_.plain_masks[id] = false;
    return;
  }
  const at::Tensor is_earlier = real_.new_ones({real_.size(1), real_.size(1)}).tril();
  if (((is_earlier & is_open) | ~(is_earlier | visible) | is_idle).all().item<bool>()) {
    found_.plain_masks[id] = true;
  }
}

at::Tensor Survey::visible_keys(const Node& node, const std::vector<c10::IValue>& arguments) const {
  // So far below the best of its row, a key has a probability of exactly zero.
  constexpr double hidden = 5000;
  at::Tensor visible = live_.new_ones({1, 1});
  if (arguments[attention_mask].isTensor()) {
    visible = at::atleast_2d(without_repeats(arguments[attention_mask].toTensor()));
  }
  const bool is_causal = node.operands[attention_is_causal].number() != 0;
  if (visible.is_floating_point()) {
    const at::Tensor best = is_causal ? visible.new_full({}, -INFINITY) : visible.amax(-1, true);
    visible = ~(visible < best - hidden) & ~visible.isneginf();
  }
  return visible;
}

void Survey::add(const Demand& demand, const Node& node, std::vector<c10::IValue> arguments) {
  using enum Demand::Kind;
  if (demand.kind == neighbours) {
    at::Tensor sees = visible_keys(node, arguments);
    if (const auto id = node.operands[attention_mask].value; id && is_for_device_) {
      note_if_plain(*id, without_repeats(arguments[attention_mask].toTensor()), sees);
    }
    if (sees.dim() > 2) sees = sees.any(-3);
    if (node.operands[attention_is_causal].number() != 0) {
      sees = sees & live_.new_ones({live_.size(1), live_.size(1)}).tril();
    }
    sees_ = sees_.defined() ? sees_ | sees : sees;
    return;
  }

  at::Tensor tokens = demand.layout.token_indices(live_);
  const auto decider = [&] { return without_repeats(arguments[demand.deciders[0]].toTensor()); };
  switch (demand.kind) {
    case moved:
      arguments[0] = tokens.expand(demand.layout.sizes(live_.size(0), live_.size(1)));
      node.op.value().call(arguments);
      tokens = without_repeats(arguments[0].toTensor());
      break;
    case scaled:
    case chosen:
      tokens = tokens.masked_select(decider() != 0);
      break;
    case unchosen:
      tokens = tokens.masked_select(decider() == 0);
      break;
    case labelled:
      tokens = tokens.select(1, 0).masked_select(decider() !=
                                                 node.operand("ignore_index")->constant.toScalar());
      break;
    case head_rows:
      tokens = head_loss::labelled_rows(tokens, arguments);
      if (is_for_device_) {
        found_.labels[node.operands[head_loss::labels].value.value()] =
            arguments[head_loss::labels].toTensor().clone();
      }
      break;
    default:
      const at::Tensor seen = visible_keys(node, arguments).any(-2).unsqueeze(-1);
      // Grouped heads do not broadcast.
      tokens = tokens.masked_select(
          demand.layout.is_feature(-3) && seen.dim() > 2 ? seen.any(-3, true) : seen);
  }
  live_.view(-1).index_fill_(0, tokens.flatten(), true);
}

Findings Survey::finish() && {
  while (sees_.defined()) {
    const at::Tensor wider = live_ | (sees_ & live_.unsqueeze(2)).any(1);
    if (wider.equal(live_)) break;
    live_ = wider;
  }
  if (!live_.equal(real_)) found_.plain_masks.clear();
  found_.live = live_;
  return std::move(found_);
}

}  // namespace thaw::detail::exported
