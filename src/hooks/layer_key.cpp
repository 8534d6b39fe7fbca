// The stock layers that the observer knows, and the tensors that it knows them by.
#include <torch/nn/modules.h>

#include "compat/members.h"
#include "hooks/routes.h"

namespace thaw::detail {
namespace {

namespace stock = torch::nn;
using Kind = LayerKey::Kind;

template <Kind LayerKind, class Layer>
std::optional<LayerKey> key_if_exactly(stock::Module& module) {
  if (typeid(module) != typeid(Layer)) return std::nullopt;  // A subclass has its own forward.
  const auto& layer = static_cast<Layer&>(module);
  LayerKey key{LayerKind, layer.weight, {}};
  if constexpr (requires { layer.bias; }) key.bias = layer.bias;
  if constexpr (requires { layer.running_mean; }) {
    if (!key.weight.defined()) key.weight = layer.running_mean;
  }
  if constexpr (LayerKind == Kind::convolution) {
    // Other padding than zeros is applied before the convolution's operator sees the input.
    const bool zeros =
        std::holds_alternative<torch::enumtype::kZeros>(layer.options.padding_mode());
    if (!zeros) key.padding = padding_of(layer);
  }
  return key.weight.defined() ? std::optional(key) : std::nullopt;
}

}  // namespace

std::optional<LayerKey> layer_key(stock::Module& module) {
  for (const auto find : {
           key_if_exactly<Kind::linear, stock::LinearImpl>,
           key_if_exactly<Kind::convolution, stock::Conv1dImpl>,
           key_if_exactly<Kind::convolution, stock::Conv2dImpl>,
           key_if_exactly<Kind::convolution, stock::Conv3dImpl>,
           key_if_exactly<Kind::transposed, stock::ConvTranspose1dImpl>,
           key_if_exactly<Kind::transposed, stock::ConvTranspose2dImpl>,
           key_if_exactly<Kind::transposed, stock::ConvTranspose3dImpl>,
           key_if_exactly<Kind::batch_norm, stock::BatchNorm1dImpl>,
           key_if_exactly<Kind::batch_norm, stock::BatchNorm2dImpl>,
           key_if_exactly<Kind::batch_norm, stock::BatchNorm3dImpl>,
           key_if_exactly<Kind::layer_norm, stock::LayerNormImpl>,
           key_if_exactly<Kind::group_norm, stock::GroupNormImpl>,
           key_if_exactly<Kind::embedding, stock::EmbeddingImpl>,
       }) {
    if (auto key = find(module)) return key;
  }
  return std::nullopt;
}

}  // namespace thaw::detail
