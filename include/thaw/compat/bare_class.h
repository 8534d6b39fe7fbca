// Which class a hookable one wraps. Nothing here is for direct use.
#pragma once

#include <typeinfo>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Null unless thaw::hook_all has made that class from another.
THAW_API const std::type_info* bare_class_of(const std::type_info& hookable) noexcept;

}  // namespace thaw::detail
