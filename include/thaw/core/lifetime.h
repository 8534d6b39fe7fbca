// How one of thaw's objects notices that another, which it borrows, has gone.
#pragma once

#include <memory>

#include <thaw/core/api.h>

namespace thaw::detail {

/// A base or a member. It ends when its object is destroyed or moved from, and an assignment to the
/// object does not end it.
class THAW_API Lifetime {
 public:
  Lifetime() = default;
  Lifetime(const Lifetime& /*other*/) {}
  Lifetime(Lifetime&& other) noexcept { other.token_ = std::make_shared<char>(); }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  Lifetime& operator=(const Lifetime& /*other*/) { return *this; }
  Lifetime& operator=(Lifetime&& other) noexcept {
    if (&other != this) other.token_ = std::make_shared<char>();
    return *this;
  }
  ~Lifetime() = default;

  friend std::weak_ptr<const void> watch_lifetime(const Lifetime& lifetime) {
    return lifetime.token_;
  }

 private:
  std::shared_ptr<const void> token_ = std::make_shared<char>();
};

}  // namespace thaw::detail
