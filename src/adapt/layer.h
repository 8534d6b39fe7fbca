// The layers that can take an update, and finding them in a model.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <thaw/adapt/lora.h>
#include <thaw/core/tree.h>

#include "core/adapter.h"
#include "core/weak_module.h"

namespace thaw::detail::lora {

struct Layer {
  std::string path;
  WeakModule module;
  at::Tensor weight;
  WeightUse use = WeightUse::other;
  /// Of a convolution.
  int64_t groups = 1;
  /// A MultiheadAttention, with its in_proj_weight. Its out_proj is a layer of its own.
  bool is_attention = false;
  /// What else reads the weight, so that a merge would change that too. Empty if nothing does.
  std::string shared_with = {};
};

/// The modules of a model, as layers. Errors are in the name of `caller`.
class LayerFinder {
 public:
  LayerFinder(std::string_view caller, const ModuleRef& model);

  /// `declared` is how a class that thaw does not know reads its weight.
  Layer at(const std::string& path, std::optional<WeightUse> declared) const;
  /// What add_lora adapts, in the order of the tree. Nothing that `whole` covers is among it.
  std::vector<Layer> select(const Selector& selector, std::optional<WeightUse> declared,
                            const std::optional<Selector>& whole) const;
  /// An attention and its out_proj are adapted together or not at all.
  void check_attentions(const std::vector<Layer>& layers) const;

 private:
  /// Its use is `other` if it cannot be told. Nothing if the module has no weight matrix.
  std::optional<Layer> describe(const NamedModule& module, std::optional<WeightUse> declared) const;
  void find_sharers(Layer& layer) const;
  [[noreturn]] void refuse(const NamedModule& module) const;

  std::string_view caller_;
  ModuleRef model_;
  std::vector<NamedModule> modules_;
  /// For each parameter, the positions of the modules that have it.
  std::unordered_multimap<const void*, size_t> owners_;
};

std::optional<WeightUse> use_of(std::optional<WeightLayout> layout);

}  // namespace thaw::detail::lora
