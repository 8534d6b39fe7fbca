#pragma once

#include <stdexcept>
#include <string>

namespace finetune {

/// Thrown in place of a run: the help (status 0), or a mistake in the flags (status 2).
struct Usage : std::runtime_error {
  Usage(int status, const std::string& text) : std::runtime_error(text), status(status) {}
  int status;
};

}  // namespace finetune
