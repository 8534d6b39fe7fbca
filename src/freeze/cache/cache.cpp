#include <algorithm>
#include <bit>
#include <thread>

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/module.h>

#include <thaw/core/tree.h>
#include <thaw/freeze/cache.h>
#include <thaw/ops/linear.h>

#include "compat/fusion.h"
#include "core/digest.h"
#include "core/paths.h"
#include "core/selection.h"
#include "freeze/cache/observed_run.h"
#include "freeze/cache/pass.h"
#include "hooks/replay.h"
#include "hooks/router.h"

namespace thaw {
namespace {

using detail::CachePass;
using detail::PaddingUse;

/// Whether a hook is on `module` that must see whole batches. Those that come by the route
/// `outside` run before or after the cache's own.
bool is_watched(const ModuleRef& module, HookRoute outside = HookRoute::none) {
  return std::ranges::any_of(detail::hooks_on(module), [&](const auto& hook) {
    return !hook->is_incidental && hook->route != outside;
  });
}

/// A row's bits must depend neither on which other rows were missing along with it, nor on when its
/// output is first read.
detail::StageFunction with_exact_rows(detail::StageFunction stage) {
  return [stage = std::move(stage), chain = detail::Chain::capture()](const Tensors& inputs) {
    const detail::ChainScope as_called(chain);
    const ops::ExactRowsScope rows;
    return stage(inputs);
  };
}

}  // namespace

class FrozenCache::Impl {
 public:
  Impl(StoredModuleRef model, const Selector& stages, const FrozenCacheOptions& options)
      : model_(std::move(model)), state_(std::make_shared<detail::CacheState>(options)) {
    if (options.max_bytes < 0) {
      detail::fail("FrozenCache", "max_bytes is negative: ", options.max_bytes, ".");
    }
    const detail::Router router(model_);
    std::optional<std::string> outer;
    for (const auto& selected : detail::select_modules("FrozenCache", model_, stages)) {
      if (outer && detail::is_within(selected.name, *outer)) continue;
      outer = selected.name;
      add_stage(router, selected);
    }
  }

  void run(const Examples& examples, std::type_index code,
           const std::function<Tensors()>& forward) {
    constexpr std::string_view caller = "FrozenCache::run";
    model_.check_alive(caller);
    const auto modules = named_modules(model_);
    const auto frozen = frozen_stages(caller, modules);
    if (stands_aside(examples) || detail::is_replaying()) return void(forward());
    const detail::Router router(model_);
    std::vector<detail::CachedStage> stages;
    stages.reserve(frozen.size());
    for (const auto& stage : frozen) {
      stages.push_back(describe(stage.name, {stage}, checked_route(router, stage)));
    }
    renew(std::move(stages), frozen);
    if (frozen.empty()) return void(forward());

    const auto options = pass_options(caller, code, modules);
    const auto pass = std::make_shared<CachePass>(state_, examples, options);
    const auto hooks = attach(caller, router, frozen, pass);
    const auto on_failure = c10::make_scope_exit([&] { pass->abandon(); });
    const PaddingUse found = pass->finish(forward());
    if (!options.checks_padding) return;
    state_->forwards[code].padding = found;
    if (options.padding == PaddingUse::ignored && found == PaddingUse::read)
      options.on_padding_read();
  }

  Tensors compute(const Examples& examples, const Tensors& inputs, std::type_index code,
                  const detail::StageFunction& lower) {
    constexpr std::string_view caller = "FrozenCache::compute";
    model_.check_alive(caller);
    const auto modules = named_modules(model_);
    const auto frozen = frozen_stages(caller, modules);
    if (stands_aside(examples)) return lower(inputs);
    const CachePass::Request request{0, inputs, with_exact_rows(lower), {.bytes = code.name()}};
    if (detail::is_replaying()) return CachePass::serve(nullptr, this, request);
    if (frozen.size() < paths_.size()) {
      clear();
      return lower(inputs);
    }
    const std::string name =
        paths_.size() == 1 ? paths_.front() : paths_.front() + " to " + paths_.back();
    std::vector<detail::CachedStage> whole;
    whole.push_back(describe(name, frozen, HookRoute::none));
    renew(std::move(whole), frozen);
    const bool ignores_padding = state_->store.options().ignore_padding;
    const auto pass = std::make_shared<CachePass>(
        state_, examples,
        detail::PassOptions{caller, ignores_padding ? PaddingUse::ignored : PaddingUse::read});
    Tensors outputs = CachePass::serve(pass, this, request);
    pass->finish(outputs);
    return outputs;
  }

  void clear() {
    state_->store.clear();
    state_->stages.clear();
    state_->forwards.clear();
  }

  FrozenCacheStats stats() const { return state_->store.stats(); }

 private:
  /// A stock Sequential can be skipped only child by child.
  void add_stage(const detail::Router& router, const NamedModule& stage) {
    if (router.route(stage.module) != HookRoute::sequential) return paths_.push_back(stage.name);
    for (const auto& [name, child] : named_children(stage.module)) {
      add_stage(router, {detail::join_path(stage.name, name), child});
    }
  }

  static bool stands_aside(const Examples& examples) {
    return examples.ids.empty() || !detail::can_fuse({});
  }

  static HookRoute checked_route(const detail::Router& router, const NamedModule& stage) {
    const HookRoute route = router.route(stage.module);
    const bool is_one_operator =
        route == HookRoute::observer && !detail::layer_key(*stage.module.eager())->is_attention();
    if (route == HookRoute::hookable || route == HookRoute::slot || is_one_operator) return route;
    detail::fail(
        "FrozenCache::run", "no hook can skip the stage ", detail::quote(stage.name),
        ". Declare it with THAW_MODULE, link thaw::hook_all, use its thaw::nn twin, or call ",
        "FrozenCache::compute, which needs no hooks.");
  }

  std::vector<NamedModule> frozen_stages(std::string_view caller,
                                         const std::vector<NamedModule>& modules) const {
    std::unordered_map<std::string_view, const NamedModule*> by_path;
    for (const auto& module : modules) by_path[module.name] = &module;
    std::vector<NamedModule> frozen;
    for (const auto& path : paths_) {
      const auto found = by_path.find(path);
      if (found == by_path.end())
        detail::fail(caller, "the stage ", detail::quote(path), " is gone.");
      if (std::ranges::any_of(named_parameters(found->second->module),
                              [](const auto& p) { return p.second.requires_grad(); })) {
        break;
      }
      frozen.push_back(*found->second);
    }
    return frozen;
  }

  static detail::CachedStage describe(std::string name, const std::vector<NamedModule>& parts,
                                      HookRoute route) {
    detail::CachedStage stage{.name = std::move(name)};
    for (const auto& part : parts) {
      for (const auto& [path, module] : named_modules(part.module)) {
        for (const auto& own : {named_parameters(module, false), named_buffers(module, false)}) {
          for (const auto& [_, tensor] : own) stage.weights.push_back(tensor);
        }
        stage.is_watched =
            stage.is_watched || is_watched(module, path.empty() ? route : HookRoute::none);
      }
    }
    stage.stamp = detail::stamp_of(stage.weights);
    return stage;
  }

  /// Starts afresh if anything has changed that the plans or the kept outputs depend on.
  void renew(std::vector<detail::CachedStage> now, const std::vector<NamedModule>& frozen) {
    detail::Digest setup;
    for (const auto& stage : frozen) {
      for (const auto& [_, module] : named_modules(stage.module)) {
        setup.add(module.identity()).add(module.is_training());
        if (module.script() == nullptr) continue;
        for (const auto& attribute : module.script()->_ivalue()->slots()) {
          if (attribute.isScalar() || attribute.isString()) setup.add(c10::IValue::hash(attribute));
        }
      }
    }
    auto& known = state_->stages;
    const bool is_same =
        std::exchange(setup_, setup.value()) == setup.value() &&
        std::ranges::equal(known, now, [](const auto& before, const auto& stage) {
          return before.name == stage.name && (before.runs_as_usual || before.stamp == stage.stamp);
        });
    if (!is_same) {
      clear();
      known = std::move(now);
      return;
    }
    for (size_t i = 0; i < known.size(); ++i) {
      known[i].weights = std::move(now[i].weights);
      known[i].is_watched = now[i].is_watched;
    }
  }

  detail::PassOptions pass_options(std::string_view caller, std::type_index code,
                                   const std::vector<NamedModule>& modules) const {
    if (state_->store.options().ignore_padding) return {caller, PaddingUse::ignored};
    // What a hook does with the padding does not show in the result.
    if (std::ranges::any_of(modules, [](const auto& entry) { return is_watched(entry.module); })) {
      return {caller, PaddingUse::read};
    }
    detail::CacheState::Forward& forward = state_->forwards[code];
    // A path whose weights start at zero shows only later, so the check is repeated now and then.
    const bool is_due =
        forward.padding == PaddingUse::unknown ||
        (forward.padding == PaddingUse::ignored && std::has_single_bit(++forward.runs));
    const auto on_read = [caller, code, weak = std::weak_ptr(state_)] {
      if (const auto state = weak.lock()) state->forwards[code].padding = PaddingUse::read;
      detail::fail(caller,
                   "the forward has begun to read the padding of the stages' outputs, which ",
                   "was not kept. Repeat this step: from now on it is.");
    };
    return {caller, forward.padding, is_due && at::GradMode::is_enabled(), on_read};
  }

  /// A module that is a stage under several names is served under the last.
  static std::vector<detail::Attachment> attach(std::string_view caller,
                                                const detail::Router& router,
                                                const std::vector<NamedModule>& frozen,
                                                const std::shared_ptr<CachePass>& pass) {
    std::vector<detail::Attachment> hooks;
    std::set<const void*> seen;
    for (size_t stage = frozen.size(); stage-- > 0;) {
      if (!seen.insert(frozen[stage].module.identity()).second) continue;
      const auto hook = [stage, weak = std::weak_ptr(pass), key = pass.get(),
                         thread = std::this_thread::get_id()](const Call& call, const Next& next) {
        if (std::this_thread::get_id() != thread && !detail::is_replaying())
          return next(call.inputs());
        detail::Invocation& invocation = detail::invocation_of(next);
        return CachePass::serve(weak.lock(), key,
                                {stage, call.inputs(), with_exact_rows(next),
                                 invocation.other_arguments(), &invocation});
      };
      hooks.push_back(router.attach(caller, {.stage = detail::Stage::around,
                                             .name = frozen[stage].name,
                                             .module = frozen[stage].module,
                                             .around = hook}));
    }
    return hooks;
  }

  StoredModuleRef model_;
  std::vector<std::string> paths_;
  std::shared_ptr<detail::CacheState> state_;
  /// A digest of the frozen stages' modules and their modes.
  uint64_t setup_ = 0;
};

FrozenCache::FrozenCache(const StoredModuleRef& model, const Selector& stages,
                         const FrozenCacheOptions& options)
    : impl_(std::make_unique<Impl>(model, stages, options)) {}

FrozenCache::~FrozenCache() = default;
FrozenCache::FrozenCache(FrozenCache&&) noexcept = default;
FrozenCache& FrozenCache::operator=(FrozenCache&&) noexcept = default;

FrozenCache::Impl& FrozenCache::impl() const {
  if (!impl_) detail::fail("FrozenCache", "this one has been moved from.");
  return *impl_;
}

void FrozenCache::run_hooked(const Examples& examples, const std::type_info& code,
                             const std::function<Tensors()>& forward) {
  impl().run(examples, code, forward);
}

Tensors FrozenCache::compute_all(const Examples& examples, const Tensors& inputs,
                                 const std::type_info& code,
                                 const std::function<Tensors(const Tensors&)>& lower) {
  return impl().compute(examples, inputs, code, lower);
}

void FrozenCache::clear() { impl().clear(); }
FrozenCacheStats FrozenCache::stats() const { return impl().stats(); }

}  // namespace thaw
