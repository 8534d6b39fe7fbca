// The route to stock layers: a listener sees operators read their
// weights. Most layers are one operator. Linear is `t`, then `addmm`, or `matmul` and `add_`.
#include <thread>
#include <unordered_map>

#include "compat/interrupt.h"
#include "compat/op_watcher.h"
#include "compat/tensor.h"
#include "hooks/routes.h"

namespace thaw::detail {

struct Watch {
  Watch(torch::nn::Module& module, const LayerKey& key)
      : kind(key.kind),
        weight(key.weight),
        bias(key.bias),
        padding(key.padding),
        owner(module.weak_from_this().lock()),
        has_owner(!owner.expired()) {}

  LayerKey::Kind kind;
  WeakTensor weight;
  WeakTensor bias;
  std::vector<std::pair<int64_t, int64_t>> padding;
  std::weak_ptr<torch::nn::Module> owner;
  bool has_owner;
  HookList hooks;
};

namespace {

using Arguments = c10::ArrayRef<const c10::IValue>;

/// Where an operator has its tensors. -1 for none.
struct Signature {
  enum class Step { whole, transpose, product, add_bias };

  Step step;
  LayerKey::Kind kind;
  int input;
  int weight;
  int bias;
};

const Signature* find_signature(std::string_view name) {
  using enum LayerKey::Kind;
  using enum Signature::Step;
  static const std::unordered_map<std::string_view, Signature> signatures = {
      {"aten::t", {transpose, linear, -1, 0, -1}},
      {"aten::addmm", {product, linear, 1, 2, 0}},
      {"aten::matmul", {product, linear, 0, 1, -1}},
      {"aten::add_", {add_bias, linear, 0, -1, 1}},
      {"aten::linear", {whole, linear, 0, 1, 2}},
      {"aten::conv1d", {whole, convolution, 0, 1, 2}},
      {"aten::conv2d", {whole, convolution, 0, 1, 2}},
      {"aten::conv3d", {whole, convolution, 0, 1, 2}},
      {"aten::conv_transpose1d", {whole, transposed, 0, 1, 2}},
      {"aten::conv_transpose2d", {whole, transposed, 0, 1, 2}},
      {"aten::conv_transpose3d", {whole, transposed, 0, 1, 2}},
      {"aten::batch_norm", {whole, batch_norm, 0, 1, 2}},
      {"aten::layer_norm", {whole, layer_norm, 0, 2, 3}},
      {"aten::group_norm", {whole, group_norm, 0, 2, 3}},
      {"aten::embedding", {whole, embedding, 1, 0, -1}},
  };
  const auto found = signatures.find(name);
  return found == signatures.end() ? nullptr : &found->second;
}

at::Tensor tensor_at(Arguments arguments, int index) {
  const auto position = static_cast<size_t>(index);
  return position < arguments.size() && arguments[position].isTensor()
             ? arguments[position].toTensor()
             : at::Tensor();
}

/// A layer's call, as far as it has been seen.
struct LayerCall {
  const void* weight = nullptr;
  at::Tensor input;
  std::shared_ptr<Watch> watch;  // Set if this operator's output is the layer's.
};

class ThreadObserver final : OpListener {
 public:
  static const std::shared_ptr<ThreadObserver>& local() {
    thread_local const auto observer = std::make_shared<ThreadObserver>();
    return observer;
  }

  void add(const std::shared_ptr<Watch>& watch) {
    const std::lock_guard lock(mutex_);
    watches_.emplace(watch->weight.identity(), watch);
    start();
  }

  /// From any thread. Only the observer's own can stop it.
  void remove(const Watch& watch) {
    const std::lock_guard lock(mutex_);
    auto entry = watches_.equal_range(watch.weight.identity()).first;
    while (entry->second.get() != &watch) ++entry;
    watches_.erase(entry);
    if (watches_.empty() && thread_ == std::this_thread::get_id()) stop();
  }

 private:
  /// A Linear between two of its operators: `carrier` is the output of the earlier one.
  struct Unfinished {
    WeakTensor carrier;
    const void* weight;
    at::Tensor input;
  };

  /// With no `bias`, any layer of this kind and weight will do.
  std::shared_ptr<Watch> find(LayerKey::Kind kind, const void* weight, const at::Tensor* bias) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, last] = watches_.equal_range(weight); entry != last; ++entry) {
      const Watch& watch = *entry->second;
      if (watch.kind == kind && (bias == nullptr || watch.bias.is(*bias))) return entry->second;
    }
    return nullptr;
  }

  bool begin(std::string_view name, Arguments arguments) override {
    using enum Signature::Step;
    const Signature* signature = find_signature(name);
    if (signature == nullptr) return false;
    at::Tensor input = tensor_at(arguments, signature->input);
    at::Tensor weight = tensor_at(arguments, signature->weight);
    const at::Tensor bias = tensor_at(arguments, signature->bias);
    if (signature->kind == LayerKey::Kind::batch_norm && !weight.defined()) {
      weight = tensor_at(arguments, 3);  // The running mean.
    }

    const void* identity = identity_of(weight);
    if (signature->step == product || signature->step == add_bias) {
      const auto earlier = std::exchange(unfinished_, std::nullopt);
      if (!earlier || !earlier->carrier.is(signature->step == product ? weight : input))
        return false;
      identity = earlier->weight;
      if (signature->step == add_bias) input = earlier->input;
    }
    auto watch = signature->step == transpose ? nullptr : find(signature->kind, identity, &bias);
    const bool may_go_on =
        signature->step == transpose || (signature->step == product && !bias.defined());
    if (!watch && !(may_go_on && find(signature->kind, identity, nullptr))) return false;
    call_ = {identity, std::move(input), std::move(watch)};
    return true;
  }

  void end(const std::vector<c10::IValue>& outputs) override {
    LayerCall call = std::exchange(call_, {});
    const at::Tensor output = tensor_at(Arguments(outputs.data(), outputs.size()), 0);
    if (output.defined() && call.watch) {
      report(*call.watch, call.input, output);
    } else if (output.defined()) {
      unfinished_ = {WeakTensor(output), call.weight, std::move(call.input)};
    }
  }

  static void report(const Watch& watch, at::Tensor input, const at::Tensor& output) {
    const auto owner = watch.owner.lock();
    if (watch.has_owner && !owner) return;  // Only its weights live on.
    try {
      auto dimension = -static_cast<int64_t>(watch.padding.size());
      for (const auto& [before, after] : watch.padding) {
        input = input.narrow(dimension, before, input.size(dimension) - before - after);
        ++dimension;
      }
      watch.hooks.look_at_inputs({input});
      watch.hooks.look_at_outputs({input}, {output});
    } catch (...) {
      defer_exception(std::current_exception());
    }
  }

  const std::thread::id thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::unordered_multimap<const void*, std::shared_ptr<Watch>> watches_;
  LayerCall call_;
  std::optional<Unfinished> unfinished_;
};

}  // namespace

std::shared_ptr<Watch> watch_layer(torch::nn::Module& module, const LayerKey& key) {
  static std::mutex mutex;
  static std::unordered_map<const void*, std::weak_ptr<Watch>> watches;
  static size_t size_after_sweep = 0;
  const std::lock_guard lock(mutex);
  if (watches.size() > 2 * size_after_sweep) {
    std::erase_if(watches, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = watches.size();
  }
  auto watch = watches[&module].lock();
  if (!watch || !watch->weight.is(key.weight) || !watch->bias.is(key.bias)) {
    watches[&module] = watch = std::make_shared<Watch>(module, key);
  }
  return watch;
}

std::vector<bool> find_mistaken_watches(const std::vector<const Watch*>& watches) {
  std::vector<bool> mistaken(watches.size());
  std::vector<LayerKey> new_keys;
  for (size_t i = 0; i < watches.size(); ++i) {
    const auto layer = watches[i] != nullptr ? watches[i]->owner.lock() : nullptr;
    const auto key = layer ? layer_key(*layer) : std::nullopt;
    mistaken[i] = key && !(watches[i]->weight.is(key->weight) && watches[i]->bias.is(key->bias));
    if (mistaken[i]) new_keys.push_back(*key);
  }
  for (size_t i = 0; i < watches.size(); ++i) {
    const auto looks_the_same = [watch = watches[i]](const LayerKey& key) {
      return watch != nullptr && watch->kind == key.kind && watch->weight.is(key.weight) &&
             (watch->bias.is(key.bias) || watch->bias.is({}) || !key.bias.defined());
    };
    if (std::ranges::any_of(new_keys, looks_the_same)) mistaken[i] = true;
  }
  return mistaken;
}

Site observer_site(const std::shared_ptr<Watch>& watch) {
  ThreadObserver::local()->add(watch);
  const auto release = [watch, weak = std::weak_ptr(ThreadObserver::local())](void* /*nothing*/) {
    if (const auto observer = weak.lock()) observer->remove(*watch);
  };
  return {std::shared_ptr<HookList>(watch, &watch->hooks), std::shared_ptr<void>(nullptr, release)};
}

}  // namespace thaw::detail
