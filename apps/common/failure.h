// An exception as the user is told of it.
#pragma once

#include <exception>
#include <new>
#include <string>

#include <c10/util/Exception.h>

#include <thaw/core/error.h>

namespace finetune {

/// Without the name of the library's call, and without libtorch's backtrace.
inline std::string cause_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const thaw::Error*>(&error)) return std::string(own->cause());
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "there is not enough memory.";
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error ? torch_error->what_without_backtrace() : error.what();
}

}  // namespace finetune
