// The route to stock layers: a stage of the interceptor, which sees operators read their weights.
#include <algorithm>
#include <unordered_map>

#include <c10/util/ScopeExit.h>

#include "compat/op_watcher.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "hooks/operator_invocation.h"
#include "hooks/per_thread.h"
#include "hooks/routes.h"

namespace thaw::detail {

struct WatchedLayer {
  WatchedLayer(torch::nn::Module& module, LayerKey known_by, std::shared_ptr<HookList> list)
      : is_attention(known_by.is_attention()),
        weight(std::exchange(known_by.weight, {})),
        bias(std::exchange(known_by.bias, {})),
        query_weight(std::exchange(known_by.query_weight, {})),
        key(std::move(known_by)),
        owner(module.weak_from_this().lock()),
        has_owner(!owner.expired()),
        hooks(list ? std::move(list) : std::make_shared<HookList>()) {}

  bool runs(Operator op) const {
    return op == key.op || (op == Operator::packed_recurrent && key.op == Operator::recurrent);
  }

  bool is_attention;
  WeakTensor weight, bias, query_weight;
  LayerKey key;  // Without its tensors.
  std::weak_ptr<torch::nn::Module> owner;
  bool has_owner;
  std::shared_ptr<HookList> hooks;
  std::weak_ptr<void> registration;
  /// Of attention, from the start of its call to the end.
  PerThread<std::optional<WeakTensor>> query;
};

namespace {

using WatchedLayers = std::vector<std::shared_ptr<WatchedLayer>>;

/// A hook that calls its own layer gets the layer without hooks.
thread_local std::vector<const WatchedLayer*> running_layers;

class HookStage final : public InterceptorStage {
 public:
  static HookStage& get() {
    static auto* const stage = new HookStage;  // Outlives static handles.
    return *stage;
  }

  /// The layer is looked for as long as the result is kept.
  std::shared_ptr<void> add(const std::shared_ptr<WatchedLayer>& layer) {
    const std::lock_guard lock(mutex_);
    if (auto known = layer->registration.lock()) return known;
    by_weight_.emplace(layer->weight.identity(), layer);
    if (layer->is_attention) by_weight_.emplace(layer->query_weight.identity(), layer);
    size_ = by_weight_.size();
    const std::shared_ptr<void> registration(layer.get(), [this, layer](void*) { remove(layer); });
    layer->registration = registration;
    return registration;
  }

  Product wants_product(const at::Tensor& /*x*/, const at::Tensor& weight,
                        int64_t /*columns*/) const override {
    if (size_ == 0 || !weight.defined()) return Product::unwanted;
    const auto layers = find(Operator::linear, weight);
    if (layers.empty())
      return attention_begun_by(weight).empty() ? Product::unwanted : Product::alone;
    const bool has_bias = std::ranges::any_of(layers, [](auto& one) { return !one->bias.is({}); });
    return has_bias ? Product::with_bias : Product::alone;
  }

  bool wants(Operator op, ArgumentsRef arguments) const override {
    const OperatorLayout* layout = size_ > 0 ? OperatorLayout::of(op) : nullptr;
    return layout != nullptr && !find(op, layout->weight_in(arguments)).empty();
  }

  Results run(Operator op, Arguments arguments, const RestOfChain& rest) const override {
    const OpenOperatorScope open;
    const OperatorLayout& layout = *OperatorLayout::of(op);
    const at::Tensor weight = layout.weight_in(arguments);
    WatchedLayers layers = find(op, weight);
    if (op == Operator::linear && layers.empty()) {
      for (const auto& layer : attention_begun_by(weight)) {
        layer->query.local().emplace(tensor_at(arguments, 0));
        as_running(*layer, [&] { layer->hooks->run_before({tensor_at(arguments, 0)}); });
      }
    }
    const at::Tensor bias = tensor_at(arguments, layout.bias);
    std::erase_if(layers, [&](const auto& layer) { return !layer->bias.is(bias); });

    // Attention ends with the call of its out_proj, and so after the hooks of that.
    const auto inner = std::ranges::find(layers, false, &WatchedLayer::is_attention);
    Results results;
    if (inner == layers.end()) {
      results = rest(std::move(arguments));
    } else {
      as_running(**inner, [&] {
        results = run_as_layer(*(*inner)->hooks, (*inner)->key, layout, std::move(arguments), rest);
      });
    }
    for (const auto& layer : layers) {
      const auto query =
          layer->is_attention ? std::exchange(layer->query.local(), {}) : std::nullopt;
      if (!query) continue;
      as_running(*layer, [&] { results = layer->hooks->run_after({query->lock()}, results); });
      if (results.size() != 1)
        fail("hook", "stock attention shows 1 tensor, but its hooks gave ", results.size(), ".");
    }
    return results;
  }

 private:
  static void as_running(const WatchedLayer& layer, c10::function_ref<void()> code) {
    running_layers.push_back(&layer);
    const auto done = c10::make_scope_exit([] { running_layers.pop_back(); });
    code();
  }

  template <class Accepts>
  WatchedLayers known_by(const at::Tensor& tensor, const Accepts& accepts) const {
    WatchedLayers layers;
    const std::lock_guard lock(mutex_);
    for (auto [entry, last] = by_weight_.equal_range(identity_of(tensor)); entry != last; ++entry) {
      const WatchedLayer& layer = *entry->second;
      const bool only_weights_live_on = layer.has_owner && layer.owner.expired();
      if (!only_weights_live_on && std::ranges::count(running_layers, &layer) == 0 &&
          accepts(layer)) {
        layers.push_back(entry->second);
      }
    }
    return layers;
  }

  WatchedLayers find(Operator op, const at::Tensor& weight) const {
    return known_by(weight, [&](auto& layer) { return layer.runs(op) && layer.weight.is(weight); });
  }

  /// The query is multiplied by the whole of the joined weights, or by their first third.
  WatchedLayers attention_begun_by(const at::Tensor& weight) const {
    const at::Tensor whole = base_of(weight);
    return known_by(whole, [&](const WatchedLayer& layer) {
      return layer.query_weight.is(whole) && weight.storage_offset() == whole.storage_offset();
    });
  }

  void remove(const std::shared_ptr<WatchedLayer>& layer) {
    const std::lock_guard lock(mutex_);
    for (const void* weight : {layer->weight.identity(), layer->query_weight.identity()}) {
      const auto [first, last] = by_weight_.equal_range(weight);
      const auto entry =
          std::find_if(first, last, [&](auto& other) { return other.second == layer; });
      if (entry != last) by_weight_.erase(entry);
    }
    size_ = by_weight_.size();
  }

  mutable std::mutex mutex_;
  std::unordered_multimap<const void*, std::shared_ptr<WatchedLayer>> by_weight_;
  std::atomic<size_t> size_ = 0;
};

}  // namespace

std::shared_ptr<WatchedLayer> watch_layer(torch::nn::Module& module, const LayerKey& key,
                                          std::shared_ptr<HookList> hooks) {
  static std::mutex mutex;
  static std::unordered_map<const void*, std::weak_ptr<WatchedLayer>> layers;
  static size_t size_after_sweep = 0;
  const std::lock_guard lock(mutex);
  if (layers.size() > 2 * size_after_sweep) {
    std::erase_if(layers, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = layers.size();
  }
  auto layer = layers[&module].lock();
  if (!layer || !layer->weight.is(key.weight) || !layer->bias.is(key.bias)) {
    layers[&module] = layer = std::make_shared<WatchedLayer>(module, key, std::move(hooks));
  }
  return layer;
}

std::vector<bool> find_mistaken_layers(const std::vector<const WatchedLayer*>& layers) {
  std::vector<bool> mistaken(layers.size());
  std::vector<LayerKey> new_keys;
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto module = layers[i] != nullptr ? layers[i]->owner.lock() : nullptr;
    const auto key = module ? layer_key(*module) : std::nullopt;
    mistaken[i] = key && !(layers[i]->weight.is(key->weight) && layers[i]->bias.is(key->bias));
    if (mistaken[i]) new_keys.push_back(*key);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto looks_the_same = [layer = layers[i]](const LayerKey& key) {
      return layer != nullptr && layer->key.op == key.op && layer->weight.is(key.weight) &&
             (layer->bias.is(key.bias) || layer->bias.is({}) || !key.bias.defined());
    };
    if (std::ranges::any_of(new_keys, looks_the_same)) mistaken[i] = true;
  }
  return mistaken;
}

Site layer_site(std::string_view caller, const std::shared_ptr<WatchedLayer>& layer) {
  auto on = intercept(caller, InterceptorStage::Place::hooks, HookStage::get());
  return {layer->hooks, std::make_shared<std::array<std::shared_ptr<void>, 2>>(
                            std::array{std::move(on), HookStage::get().add(layer)})};
}

}  // namespace thaw::detail
