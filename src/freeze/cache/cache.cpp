#include <algorithm>
#include <map>
#include <set>
#include <thread>

#include <thaw/core/tree.h>
#include <thaw/freeze/cache.h>
#include <thaw/hooks/hooks.h>

#include "core/autocast_state.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"
#include "freeze/cache/pass.h"
#include "freeze/modes.h"

namespace thaw {
namespace {

using detail::CachePass;

/// Tells whether a tensor still holds what it did, without reading it.
class TensorStamp {
 public:
  TensorStamp() = default;
  explicit TensorStamp(const at::Tensor& tensor)
      : version_(tensor.is_inference() ? 0 : tensor._version()) {
    if (tensor.has_storage()) storage_ = tensor.storage().getWeakStorageImpl();
  }

  bool operator==(const TensorStamp&) const = default;

 private:
  /// While this lives, no other storage can take the same address.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage_;
  int64_t version_ = -1;
};

/// All that kept outputs depend on, beside their input.
struct CacheConditions {
  /// Where the outputs come from: the frozen stages, or one name for all of them.
  std::vector<std::string> stages;
  /// A blank one stands for a parameter that trains.
  std::vector<TensorStamp> tensors;
  detail::AutocastState autocast;

  bool operator==(const CacheConditions&) const = default;
};

std::string as_selector(const std::vector<std::string>& paths) {
  std::string text;
  for (const auto& path : paths) text += (text.empty() ? "" : ", ") + path;
  return text;
}

}  // namespace

class FrozenCache::Impl {
 public:
  Impl(ModuleRef model, const Selector& stages, const FrozenCacheOptions& options)
      : model_(std::move(model)), store_(options) {
    if (options.max_bytes < 0) {
      detail::fail("FrozenCache", "max_bytes is negative: ", options.max_bytes, ".");
    }
    for (auto& [path, route] : hook_routes(model_)) routes_[std::move(path)] = route;
    std::optional<std::string> outer;
    for (const auto& selected : detail::select_modules("FrozenCache", model_, stages)) {
      if (outer && detail::is_within(selected.name, *outer)) continue;
      outer = selected.name;
      add_stage(selected);
    }
  }

  void run(const Examples& examples, const std::function<void()>& forward) {
    const auto frozen = frozen_stages();
    renew(frozen, frozen);
    if (frozen.empty() || examples.ids.empty()) return forward();
    for (const auto& path : frozen) check_skippable(path);
    CachePass pass("FrozenCache::run", store_, examples, frozen);
    const auto thread = std::this_thread::get_id();
    const auto hook = around(model_, as_selector(frozen),
                             [&pass, thread](const Call& call, const Next& next) -> Tensors {
                               if (std::this_thread::get_id() != thread) return next(call.inputs());
                               return pass.call(call.name(), call.inputs(), next);
                             });
    forward();
    finish(pass);
  }

  Tensors compute(const Examples& examples, const Tensors& inputs, const CachePass::Stage& lower) {
    const auto frozen = frozen_stages();
    const std::string name = as_selector(frozen);
    renew(frozen, {name});
    if (frozen != stages_ || examples.ids.empty()) return lower(inputs);
    CachePass pass("FrozenCache::compute", store_, examples, {name});
    Tensors outputs = pass.call(name, inputs, lower);
    finish(pass);
    return outputs;
  }

  detail::RowStore& store() { return store_; }

 private:
  /// A stock Sequential can be skipped only child by child.
  void add_stage(const NamedModule& stage) {
    if (routes_.at(stage.name) != HookRoute::sequential) return stages_.push_back(stage.name);
    for (const auto& [name, child] : named_children(stage.module)) {
      add_stage({detail::join_path(stage.name, name), child});
    }
  }

  void check_skippable(const std::string& path) const {
    const HookRoute route = routes_.at(path);
    if (route == HookRoute::hookable || route == HookRoute::slot) return;
    detail::fail("FrozenCache::run", "no hook can skip the stage ", detail::quote(path),
                 ". Declare it with THAW_MODULE, use its thaw::nn twin, or call ",
                 "FrozenCache::compute, which needs no hooks.");
  }

  std::vector<std::string> frozen_stages() {
    std::vector<std::string> frozen;
    for (const auto& path : stages_) {
      const ModuleRef stage = get_submodule(model_, path);
      const StateDict parameters = named_parameters(stage);
      if (std::ranges::any_of(parameters, [](const auto& p) { return p.second.requires_grad(); }))
        break;
      const auto modules = named_modules(stage);
      const auto live =
          std::ranges::find_if_not(modules, detail::is_repeatable, &NamedModule::module);
      if (live != modules.end()) {
        if (!parameters.empty()) {
          warn_once(detail::concat(detail::quote(path), " is frozen but not cached, since ",
                                   detail::quote(detail::join_path(path, live->name)), " (",
                                   live->module.type_name(),
                                   ") may use dropout or the statistics of its batch.",
                                   live->module.is_training() ? " It must be in eval mode." : ""));
        }
        break;
      }
      frozen.push_back(path);
    }
    return frozen;
  }

  /// Empties the store if anything that it depends on has changed.
  void renew(const std::vector<std::string>& frozen, std::vector<std::string> sources) {
    CacheConditions now{.stages = std::move(sources), .autocast = detail::AutocastState::capture()};
    // Frozen parameters outside the stages count too: they may act before or between them.
    for (const auto& [_, tensor] : named_parameters(model_)) {
      now.tensors.push_back(tensor.requires_grad() ? TensorStamp() : TensorStamp(tensor));
    }
    for (const auto& path : frozen) {
      for (const auto& [_, buffer] : named_buffers(get_submodule(model_, path))) {
        now.tensors.emplace_back(buffer);
      }
    }
    if (now == conditions_) return;
    store_.clear();
    conditions_ = std::move(now);
  }

  void finish(const CachePass& pass) {
    pass.finish();
    if (!pass.bypassed()) return;
    warn_once("the input of the first stage needs a gradient, so nothing is cached.");
  }

  void warn_once(const std::string& message) {
    if (warned_.insert(message).second) detail::log(LogLevel::warning, "FrozenCache: ", message);
  }

  ModuleRef model_;
  std::map<std::string, HookRoute> routes_;
  std::vector<std::string> stages_;
  detail::RowStore store_;
  CacheConditions conditions_;
  std::set<std::string> warned_;
};

FrozenCache::FrozenCache(const ModuleRef& model, const Selector& stages,
                         const FrozenCacheOptions& options)
    : impl_(std::make_unique<Impl>(model, stages, options)) {}

FrozenCache::~FrozenCache() = default;
FrozenCache::FrozenCache(FrozenCache&&) noexcept = default;
FrozenCache& FrozenCache::operator=(FrozenCache&&) noexcept = default;

FrozenCache::Impl& FrozenCache::impl() const {
  if (!impl_) detail::fail("FrozenCache", "this one has been moved from.");
  return *impl_;
}

void FrozenCache::run_hooked(const Examples& examples, const std::function<void()>& forward) {
  impl().run(examples, forward);
}

at::Tensor FrozenCache::compute(
    const Examples& examples, const std::vector<at::Tensor>& inputs,
    const std::function<at::Tensor(const std::vector<at::Tensor>&)>& lower) {
  return impl()
      .compute(examples, inputs, [&](const Tensors& rows) { return Tensors{lower(rows)}; })
      .front();
}

void FrozenCache::clear() { impl().store().clear(); }
FrozenCacheStats FrozenCache::stats() const { return impl().store().stats(); }

}  // namespace thaw
