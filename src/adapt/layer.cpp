#include "adapt/layer.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <thaw/softmax/head.h>

#include "core/foreign_module.h"
#include "core/identity.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"

namespace thaw::detail::lora {
namespace {

namespace stock = torch::nn;

bool is_attention(const ModuleRef& module) {
  return module.eager()->as<stock::MultiheadAttentionImpl>() != nullptr ||
         (ForeignModule::of(module) != nullptr && module.type_name() == "MultiheadAttention");
}

/// Tensors that are tied by set_data have only this in common.
const void* first_value_of(const at::Tensor& tensor) {
  const bool has_values = tensor.has_storage() && !tensor.is_meta() && tensor.numel() > 0;
  return has_values ? tensor.const_data_ptr() : identity_of(tensor);
}

bool has_matrix(const ModuleRef& module) {
  return std::ranges::any_of(named_parameters(module, false),
                             [](const auto& entry) { return entry.second.dim() > 1; });
}

template <class Convolution>
bool read_convolution(const stock::Module& module, Layer& layer) {
  const auto* convolution = module.as<Convolution>();
  if (convolution == nullptr) return false;
  layer.use = WeightUse::convolution;
  layer.groups = convolution->options.groups();
  return true;
}

void read_class(const stock::Module& module, std::optional<WeightUse> declared, Layer& layer) {
  if (layer.is_attention || module.as<stock::LinearImpl>() != nullptr ||
      module.as<SoftmaxHeadImpl>() != nullptr) {
    layer.use = WeightUse::linear;
  } else if (const auto* table = module.as<stock::EmbeddingImpl>()) {
    // With max_norm every call rewrites rows of the base.
    if (!table->options.max_norm()) layer.use = WeightUse::embedding;
  } else if (!read_convolution<stock::Conv1dImpl>(module, layer) &&
             !read_convolution<stock::Conv2dImpl>(module, layer) &&
             !read_convolution<stock::Conv3dImpl>(module, layer) && declared &&
             layer.weight.dim() == 2 && !module.name().starts_with("torch::nn::")) {
    layer.use = *declared;
  }
}

/// Those in the module's own calls. A module that is never called, as an attention's out_proj, has
/// all of them.
std::vector<ForeignModule::Reader> own_readers(
    const ForeignModule& module, const at::Tensor& weight,
    std::vector<ForeignModule::Reader>* others = nullptr) {
  auto readers = module.readers_of(weight);
  const auto rest = std::ranges::stable_partition(readers, &ForeignModule::Reader::is_own);
  if (rest.begin() == readers.begin()) return readers;
  if (others != nullptr) others->assign(rest.begin(), rest.end());
  readers.erase(rest.begin(), rest.end());
  return readers;
}

void read_graph(const ForeignModule& module, Layer& layer) {
  const auto readers = own_readers(module, layer.weight);
  const auto differs = [&](const auto& reader) { return reader.use != readers.front().use; };
  if (readers.empty() || std::ranges::any_of(readers, differs)) return;
  layer.use = readers.front().use;
  layer.groups = readers.front().groups;
}

}  // namespace

std::optional<WeightUse> use_of(std::optional<WeightLayout> layout) {
  if (!layout) return std::nullopt;
  return layout == WeightLayout::linear ? WeightUse::linear : WeightUse::transposed;
}

LayerFinder::LayerFinder(std::string_view caller, const ModuleRef& model)
    : caller_(caller), model_(model), modules_(named_modules(model)) {
  if (model.eager() == nullptr) {
    fail(caller, "a TorchScript module cannot take an adapter. Save the model with torch.export, ",
         "and load that with load_exported.");
  }
  refuse_adapted(caller, model);
  for (size_t i = 0; i < modules_.size(); ++i) {
    for (const auto& [_, parameter] : named_parameters(modules_[i].module, false)) {
      owners_.emplace(first_value_of(parameter), i);
    }
  }
}

std::optional<Layer> LayerFinder::describe(const NamedModule& module,
                                           std::optional<WeightUse> declared) const {
  if (!has_matrix(module.module)) return std::nullopt;
  Layer layer{.path = module.name,
              .module = WeakModule(module.module),
              .weight = {},
              .is_attention = is_attention(module.module)};
  const StateDict own = named_parameters(module.module, false);
  const at::Tensor* weight = own.find(layer.is_attention ? "in_proj_weight" : "weight");
  if (weight == nullptr || weight->dim() < 2 || !weight->is_floating_point()) return layer;
  layer.weight = *weight;
  if (const auto* foreign = ForeignModule::of(module.module)) {
    read_graph(*foreign, layer);
  } else {
    read_class(*module.module.eager(), declared, layer);
  }
  return layer;
}

void LayerFinder::refuse(const NamedModule& module) const {
  std::string remedy;
  const auto layer = describe(module, WeightUse::linear);
  const auto* foreign = ForeignModule::of(module.module);
  if (foreign != nullptr && layer && layer->weight.defined()) {
    std::set<std::string> names;
    for (const auto& reader : own_readers(*foreign, layer->weight)) names.insert(reader.name);
    remedy = concat(" The operators that read its weight in the graph: ",
                    quote_list({names.begin(), names.end()}), ".");
  } else if (layer && layer->use != WeightUse::other) {
    remedy = " If it is a linear layer, say how it uses its weight with the option own_layers.";
  }
  fail(caller_, quote(module.name), " (", module.module.type_name(), ") is no linear layer, ",
       "convolution, embedding without max_norm, or attention with one in_proj_weight.", remedy);
}

// The interceptor knows a layer by its weight and its operator, so two that have both in common
// would get each other's update.
void LayerFinder::find_sharers(Layer& layer) const {
  const ModuleRef& module = *layer.module.get();
  const auto note = [&](std::string other, WeightUse use) {
    if (use == layer.use || (use == WeightUse::other && layer.use != WeightUse::embedding)) {
      fail(caller_, quote(layer.path), " shares its weight with ", other,
           ", and an update could not tell their calls apart.");
    }
    if (layer.shared_with.empty()) layer.shared_with = std::move(other);
  };
  const auto [first, last] = owners_.equal_range(first_value_of(layer.weight));
  for (auto owner = first; owner != last; ++owner) {
    const NamedModule& other = modules_[owner->second];
    if (other.module == module) continue;
    const auto described = describe(other, {});
    note(quote(other.name), described ? described->use : WeightUse::other);
  }
  if (const auto* foreign = ForeignModule::of(module)) {
    std::vector<ForeignModule::Reader> others;
    own_readers(*foreign, layer.weight, &others);
    for (const auto& other : others) note("the operator " + quote(other.name), other.use);
  }
}

Layer LayerFinder::at(const std::string& path, std::optional<WeightUse> declared) const {
  const NamedModule module{path, get_submodule(model_, path)};
  auto layer = describe(module, declared);
  if (!layer || layer->use == WeightUse::other) refuse(module);
  find_sharers(*layer);
  if (is_adapted(layer->weight)) {
    fail(caller_, "the weight of ", quote(path), " has an adapter through another model.");
  }
  // These two are read through views, which lead back to no other kind of tensor.
  if ((layer->is_attention || layer->use == WeightUse::transposed) &&
      (layer->weight.is_inference() || layer->weight.is_view())) {
    fail(caller_, "the weight of ", quote(path), " is a view, or was made in InferenceMode. ",
         "Make the model outside that mode, from tensors of its own.");
  }
  return *layer;
}

std::vector<Layer> LayerFinder::select(const Selector& selector, std::optional<WeightUse> declared,
                                       const std::optional<Selector>& whole) const {
  const Selection paths = selection_of(modules_);
  paths.select(caller_, selector, Selection::Reach::matches);
  const auto matched = paths.by_term(selector, Selection::Reach::matches);
  const auto covered = paths.by_term(selector, Selection::Reach::covers);
  std::set<size_t> chosen;
  for (size_t term = 0; term < matched.size(); ++term) {
    bool has_layer = false;
    for (const size_t i : covered[term]) {
      const auto layer = describe(modules_[i], declared);
      if (!layer) continue;
      const bool is_named = std::ranges::find(matched[term], i) != matched[term].end();
      const bool is_wanted = selector.covers(layer->path) && !(whole && whole->covers(layer->path));
      // A block may have a matrix of its own, such as a table of positions.
      const bool is_block = !layer->is_attention && !named_children(modules_[i].module).empty();
      if (layer->use == WeightUse::other && is_named && is_wanted && !is_block) refuse(modules_[i]);
      if (layer->use == WeightUse::other || (layer->use == WeightUse::embedding && !is_named))
        continue;
      has_layer = true;
      if (is_wanted) chosen.insert(i);
    }
    if (has_layer || matched[term].empty()) continue;
    const auto with_matrix = std::ranges::find_if(covered[term], [&](size_t i) {
      const auto layer = describe(modules_[i], declared);
      return layer && layer->use == WeightUse::other;
    });
    refuse(modules_[with_matrix != covered[term].end() ? *with_matrix : matched[term].front()]);
  }

  std::vector<Layer> layers;
  std::unordered_set<const void*> seen;
  for (const size_t i : chosen) {
    if (seen.insert(modules_[i].module.identity()).second)
      layers.push_back(at(modules_[i].name, declared));
  }
  if (layers.empty()) {
    fail(caller_, quote(selector.text()), " leaves no layer to adapt",
         whole ? ", beside those of modules_to_save." : ".");
  }
  check_attentions(layers);
  return layers;
}

void LayerFinder::check_attentions(const std::vector<Layer>& layers) const {
  const auto has = [&](const std::string& path) {
    return std::ranges::find(layers, path, &Layer::path) != layers.end();
  };
  for (const Layer& layer : layers) {
    const std::string parent(parent_path(layer.path));
    const bool is_lone_output = last_segment(layer.path) == "out_proj" &&
                                is_attention(get_submodule(model_, parent)) && !has(parent);
    if (!is_lone_output && (!layer.is_attention || has(join_path(layer.path, "out_proj"))))
      continue;
    fail(caller_, "the MultiheadAttention ", quote(is_lone_output ? parent : layer.path),
         " is adapted whole or not at all, since PEFT would pass over an update of its out_proj ",
         "alone. Select the attention itself.");
  }
}

}  // namespace thaw::detail::lora
