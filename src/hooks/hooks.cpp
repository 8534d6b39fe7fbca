#include <algorithm>
#include <array>
#include <set>

#include <thaw/hooks/hooks.h>

#include "core/messages.h"
#include "core/selection.h"
#include "hooks/around.h"
#include "hooks/router.h"

namespace thaw {
namespace {

using detail::Stage;

/// `spec` holds what the hook does. A module with several selected names gets it once.
HookHandle attach_all(std::string_view caller, const ModuleRef& model, const Selector& modules,
                      detail::HookSpec spec) {
  const detail::Router router(model);
  std::vector<detail::Attachment> attachments;
  std::set<const void*> seen;
  for (const auto& [name, module] : detail::select_modules(caller, model, modules)) {
    if (!seen.insert(module.identity()).second) continue;
    spec.name = name;
    spec.module = module;
    attachments.push_back(router.attach(caller, spec));
  }
  return HookHandle(std::move(attachments));
}

}  // namespace

torch::nn::Module& Call::module() const {
  if (module_->eager() == nullptr) {
    detail::fail("Call::module", detail::describe_module(name()),
                 " is TorchScript: use module_ref().");
  }
  return *module_->eager();
}

const at::Tensor& Call::input(size_t index) const {
  if (index >= inputs_->size()) {
    detail::fail("Call::input", "input ", index, " was asked for, but this call of ",
                 detail::describe_module(name()), " shows ", inputs_->size(), ".");
  }
  return (*inputs_)[index];
}

HookHandle::HookHandle() = default;
HookHandle::HookHandle(std::vector<detail::Attachment> attachments)
    : attachments_(std::move(attachments)) {}
HookHandle::HookHandle(HookHandle&&) noexcept = default;
HookHandle::~HookHandle() { remove(); }

HookHandle& HookHandle::operator=(HookHandle&& other) noexcept {
  const HookHandle old(std::exchange(attachments_, std::exchange(other.attachments_, {})));
  return *this;
}

void HookHandle::remove() {
  const auto attachments = std::exchange(attachments_, {});
  if (std::uncaught_exceptions() > 0) return;
  std::vector<std::string> missed;
  std::string blind_spot;
  for (const auto& attachment : attachments) {
    if (attachment.has_fired() && attachment.has_lost_its_layer()) {
      detail::log(LogLevel::warning, "the hook on ", detail::describe_module(attachment.name()),
                  " may have missed calls.", attachment.blind_spot());
    }
    if (attachment.has_fired()) continue;
    if (missed.empty()) blind_spot = attachment.blind_spot();
    missed.push_back(attachment.name());
  }
  if (missed.empty()) return;
  detail::log(LogLevel::warning, "the hook on ",
              missed.size() == 1 ? detail::describe_module(missed[0]) : detail::quote_list(missed),
              " never ran.", blind_spot);
}

void HookHandle::check_fired() const {
  for (const auto& attachment : attachments_) {
    if (attachment.has_fired() && !attachment.has_lost_its_layer()) continue;
    detail::fail("HookHandle::check_fired", "the hook on ",
                 detail::describe_module(attachment.name()),
                 attachment.has_fired() ? " may have missed calls." : " has not run.",
                 attachment.blind_spot());
  }
}

HookHandle detail::add_hook(Stage stage, const ModuleRef& model, const Selector& modules,
                            const ErasedHook& hook, const HookOptions& options) {
  const char* caller = stage == Stage::input    ? "on_input"
                       : stage == Stage::output ? "on_output"
                                                : "on_output_gradient";
  return attach_all(caller, model, modules, {stage, "", model, options, hook});
}

HookHandle detail::add_around_hook(std::string_view caller, const ModuleRef& model,
                                   const Selector& modules, AroundHook hook,
                                   const HookOptions& options, bool is_incidental) {
  if (!hook) fail(caller, "the hook is empty.");
  // Shared, so that a hook with state has one state for all its modules.
  const auto shared = [hook = std::make_shared<AroundHook>(std::move(hook))](
                          const Call& call, const Next& next) { return (*hook)(call, next); };
  return attach_all(caller, model, modules,
                    {Stage::around, "", model, options, {}, shared, {}, is_incidental});
}

HookHandle around(const ModuleRef& model, const Selector& modules, AroundHook hook,
                  const HookOptions& options) {
  return detail::add_around_hook("around", model, modules, std::move(hook), options,
                                 /*is_incidental=*/false);
}

std::string_view to_string(HookRoute route) {
  constexpr std::array names = {"none", "hookable", "slot", "sequential", "observer", "script"};
  return names.at(static_cast<size_t>(route));
}

std::vector<NamedRoute> hook_routes(const ModuleRef& model) {
  const detail::Router router(model);
  std::vector<NamedRoute> routes;
  for (const auto& [name, module] : named_modules(model))
    routes.push_back({name, router.route(module)});
  return routes;
}

}  // namespace thaw
