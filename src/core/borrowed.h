// The objects that a call is about to use, and does not own.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <thaw/core/lifetime.h>

#include "core/messages.h"

namespace thaw::detail {

class Borrowed {
 public:
  /// Passes over a null pointer, and an object that has no Lifetime.
  template <class Object>
  void add(std::string description, const Object* object) {
    if (const auto* lifetime = dynamic_cast<const Lifetime*>(object)) {
      lives_.emplace_back(std::move(description), watch_lifetime(*lifetime));
    }
  }

  void check(std::string_view caller) const {
    for (const auto& [description, life] : lives_) {
      if (!life.expired()) continue;
      fail(caller, description, " that it was given has since been destroyed or moved from.");
    }
  }

 private:
  std::vector<std::pair<std::string, std::weak_ptr<const void>>> lives_;
};

}  // namespace thaw::detail
