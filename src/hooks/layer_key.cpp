// The stock layers that hooks reach, and the tensors that they are known by.
#include <ATen/ATen.h>

#include <thaw/hooks/nn.h>

#include "compat/members.h"
#include "hooks/routes.h"

namespace thaw::detail {
namespace {

namespace stock = torch::nn;

/// Other padding than zeros is applied before the convolution's operator sees the input.
template <class Convolution>
void note_padding(const Convolution& layer, LayerKey& key) {
  const auto& mode = layer.options.padding_mode();
  if (std::holds_alternative<torch::enumtype::kZeros>(mode)) return;
  key.padding = padding_of(layer);
  std::vector<int64_t> widths;
  for (const auto& [before, after] : key.padding) widths.insert(widths.begin(), {before, after});
  const char* name = std::holds_alternative<torch::enumtype::kReflect>(mode)    ? "reflect"
                     : std::holds_alternative<torch::enumtype::kCircular>(mode) ? "circular"
                                                                                : "replicate";
  key.prepare = [widths, name](const at::Tensor& input, const at::Tensor& /*weight*/) {
    return at::pad(input, widths, name);
  };
}

template <class Options>
void note_max_norm(const Options& options, LayerKey& key) {
  if (!options.max_norm()) return;
  key.prepare = [most = *options.max_norm(), type = options.norm_type()](const at::Tensor& ids,
                                                                         at::Tensor weight) {
    const at::NoGradGuard no_grad;
    at::embedding_renorm_(weight, ids.contiguous(), most, type);
    return ids;
  };
}

template <Operator Op, class Layer>
std::optional<LayerKey> key_if_exactly(stock::Module& module) {
  if (typeid(module) != typeid(Layer)) return std::nullopt;  // A subclass has its own forward.
  const auto& layer = static_cast<Layer&>(module);
  LayerKey key{Op};
  if constexpr (requires { layer.all_weights(); }) {
    key.weight = layer.all_weights().front();
  } else if constexpr (requires { layer.weight_ih; }) {
    key.weight = layer.weight_ih;
  } else if constexpr (requires { layer.out_proj; }) {
    key = {Op, layer.out_proj->weight, layer.out_proj->bias,
           layer.in_proj_weight.defined() ? layer.in_proj_weight : layer.q_proj_weight};
  } else {
    key.weight = layer.weight;
  }
  if constexpr (requires { layer.bias; }) key.bias = layer.bias;
  if constexpr (requires { layer.running_mean; }) {
    if (!key.weight.defined()) key.weight = layer.running_mean;
  }
  if constexpr (Op == Operator::convolution) note_padding(layer, key);
  if constexpr (requires { layer.options.max_norm(); }) note_max_norm(layer.options, key);
  return key.weight.defined() ? std::optional(key) : std::nullopt;
}

template <Operator Op, class... Layers>
bool find_key(stock::Module& module, std::optional<LayerKey>& key) {
  return ((key = key_if_exactly<Op, Layers>(module)).has_value() || ...);
}

}  // namespace

std::optional<LayerKey> layer_key(stock::Module& module) {
  using namespace stock;
  using enum Operator;
  for (const auto find : {
           find_key<linear, LinearImpl, MultiheadAttentionImpl>,
           find_key<bilinear, BilinearImpl>,
           find_key<convolution, Conv1dImpl, Conv2dImpl, Conv3dImpl>,
           find_key<transposed_convolution, ConvTranspose1dImpl, ConvTranspose2dImpl,
                    ConvTranspose3dImpl>,
           find_key<embedding, EmbeddingImpl>,
           find_key<embedding_bag, EmbeddingBagImpl>,
           find_key<batch_norm, BatchNorm1dImpl, BatchNorm2dImpl, BatchNorm3dImpl>,
           find_key<instance_norm, InstanceNorm1dImpl, InstanceNorm2dImpl, InstanceNorm3dImpl>,
           find_key<layer_norm, LayerNormImpl>,
           find_key<group_norm, GroupNormImpl>,
           find_key<prelu, PReLUImpl>,
           find_key<recurrent, LSTMImpl, GRUImpl, RNNImpl>,
           find_key<recurrent_cell, LSTMCellImpl, GRUCellImpl, RNNCellImpl>,
       }) {
    if (std::optional<LayerKey> key; find(module, key)) return key;
  }
  return std::nullopt;
}

std::optional<LayerKey> packed_call_key(stock::Module& module) {
  std::optional<LayerKey> key;
  find_key<Operator::packed_recurrent, nn::LSTMImpl, nn::GRUImpl, nn::RNNImpl>(module, key);
  return key;
}

}  // namespace thaw::detail
