// libtorch looks for a forward by taking its address, which the overloads of a Hookable defeat.
// Nothing here is for direct use.
#pragma once

#include <type_traits>

#include <torch/detail/static.h>

namespace thaw {
template <class Impl, class Signature>
class Hookable;
}

/// @cond
template <class Impl, class Signature>
struct torch::detail::has_forward<thaw::Hookable<Impl, Signature>> : std::true_type {};
/// @endcond
