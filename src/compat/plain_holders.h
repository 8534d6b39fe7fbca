// Finding code in this process that makes a module by libtorch's own TORCH_MODULE.
//
// Such code knows nothing of thaw, but it leaves a trace. ModuleHolder<X> hands `new X` to a
// shared_ptr, and the name of that control block's class is in the read-only data of the program or
// the library, also where that is stripped or hides its symbols.
#pragma once

#include <optional>
#include <string>
#include <typeinfo>

#include <thaw/core/api.h>

namespace thaw::detail {

/// The file that has such code for the class that `pointer` points to. Not thread-safe.
THAW_API std::optional<std::string> find_plain_holder(const std::type_info& pointer);

}  // namespace thaw::detail
