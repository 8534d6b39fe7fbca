// Several state dicts in one, with their tensors and texts named PREFIX/NAME.
#pragma once

#include <string>

#include <thaw/core/state_dict.h>

namespace thaw::detail {

inline void insert_under(StateDict& whole, const std::string& prefix, const StateDict& part) {
  const std::string start = prefix + "/";
  for (const auto& [name, tensor] : part) whole.insert(start + name, tensor);
  for (const auto& [name, text] : part.metadata().shareable())
    whole.metadata()[start + name] = text;
}

inline StateDict take_under(const StateDict& whole, const std::string& prefix) {
  const std::string start = prefix + "/";
  StateDict part;
  for (const auto& [name, tensor] : whole) {
    if (name.starts_with(start)) part.insert(name.substr(start.size()), tensor);
  }
  for (const auto& [name, text] : whole.metadata()) {
    if (name.starts_with(start)) part.metadata()[name.substr(start.size())] = text;
  }
  return part;
}

}  // namespace thaw::detail
