// Around-hooks for the features that are built on them.
#pragma once

#include <string_view>

#include <thaw/hooks/hooks.h>

namespace thaw::detail {

/// thaw::around, with its errors in the name of `caller`. See HookSpec::is_incidental.
HookHandle add_around_hook(std::string_view caller, const ModuleRef& model, const Selector& modules,
                           AroundHook hook, const HookOptions& options, bool is_incidental);

}  // namespace thaw::detail
