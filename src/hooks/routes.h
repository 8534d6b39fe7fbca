// The routes to modules that are not hookable. Each gives a Site: a list that the module's calls
// run through for as long as the Site is kept. Asking again for the same module gives the same
// list.
#pragma once

#include <optional>

#include <torch/nn/modules/container/sequential.h>

#include "compat/interceptor.h"
#include "hooks/hook_list.h"

namespace thaw::detail {

struct Site {
  std::weak_ptr<HookList> list;
  std::shared_ptr<void> keeper;
};

// slot.cpp

/// Whose call a slot's list stands for: its child's, or that of the Sequential, at either end.
enum class SlotRole { child, parent };

Site slot_site(torch::nn::SequentialImpl& parent, size_t index, SlotRole role);

// layer_key.cpp and stock_layers.cpp

struct WatchedLayer;

/// How a stock layer is known: by an operator of its kind reading these tensors.
struct LayerKey {
  Operator op;
  at::Tensor weight;
  at::Tensor bias;
  /// Set for attention, whose call begins with a product with these, and ends with its out_proj.
  at::Tensor query_weight = {};
  /// What a convolution adds before and after each spatial dimension ahead of its operator.
  std::vector<std::pair<int64_t, int64_t>> padding = {};
  /// What the layer does to an input ahead of its operator, to be done to an edited one too.
  std::function<at::Tensor(const at::Tensor& input, const at::Tensor& weight)> prepare = nullptr;

  bool is_attention() const { return query_weight.defined(); }
};

/// Nothing unless the module is exactly a stock layer, with a tensor to know it by.
std::optional<LayerKey> layer_key(torch::nn::Module& module);
/// For the twin of a recurrent layer, whose forward_with_packed_input is not wrapped.
std::optional<LayerKey> packed_call_key(torch::nn::Module& module);

/// Its calls go through `hooks`, or else through a list of its own.
std::shared_ptr<WatchedLayer> watch_layer(torch::nn::Module& module, const LayerKey& key,
                                          std::shared_ptr<HookList> hooks = nullptr);

/// Which of these layers have been given other weights since, or look like one that has. A null
/// pointer has not.
std::vector<bool> find_mistaken_layers(const std::vector<const WatchedLayer*>& layers);

/// The layer is seen on the calling thread.
Site layer_site(std::string_view caller, const std::shared_ptr<WatchedLayer>& layer);

// script.cpp

Site script_site(const torch::jit::Module& root, const torch::jit::Module& target);

}  // namespace thaw::detail
