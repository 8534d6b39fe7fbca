// The routes to modules that are not hookable. Each gives a Site: a list that the module's calls
// run through for as long as the Site is kept. Asking again for the same module gives the same
// list.
#pragma once

#include <optional>

#include <torch/nn/modules/container/sequential.h>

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

// observer.cpp

struct Watch;

/// How the observer knows a stock layer: by an operator of its kind reading these tensors.
struct LayerKey {
  enum class Kind {
    linear,
    convolution,
    transposed,
    batch_norm,
    layer_norm,
    group_norm,
    embedding
  };

  Kind kind;
  at::Tensor weight;
  at::Tensor bias;
  /// What a convolution adds before and after each spatial dimension ahead of its operator.
  std::vector<std::pair<int64_t, int64_t>> padding = {};
};

/// Nothing unless the module is exactly a stock layer, with a tensor to know it by.
std::optional<LayerKey> layer_key(torch::nn::Module& module);

std::shared_ptr<Watch> watch_layer(torch::nn::Module& module, const LayerKey& key);

/// Which of these layers have been given other weights since, or look like one that has. A null
/// pointer has not.
std::vector<bool> find_mistaken_watches(const std::vector<const Watch*>& watches);

/// The layer is observed on the calling thread.
Site observer_site(const std::shared_ptr<Watch>& watch);

// script.cpp

Site script_site(const torch::jit::Module& root, const torch::jit::Module& target);

}  // namespace thaw::detail
