// Under thaw::hook_all, module->as<Block>() is a dynamic_cast to Hookable<BlockImpl>. So that it
// still finds a bare BlockImpl, or a subclass of that, the linker is told to send casts here.
// Nothing here is for direct use.
#pragma once

#include <cstddef>
#include <typeinfo>

#include <thaw/compat/bare_class.h>

/// @cond
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __real___dynamic_cast(const void*, const std::type_info*, const std::type_info*,
                                       std::ptrdiff_t);

extern "C" [[gnu::used, gnu::visibility("hidden")]] inline void* __wrap___dynamic_cast(
    const void* object, const std::type_info* from, const std::type_info* to, std::ptrdiff_t hint) {
  if (void* found = __real___dynamic_cast(object, from, to, hint)) return found;
  const std::type_info* bare = thaw::detail::bare_class_of(*to);
  if (bare == nullptr) return nullptr;
  return *bare == *from ? const_cast<void*>(object) : __real___dynamic_cast(object, from, bare, -1);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
/// @endcond
