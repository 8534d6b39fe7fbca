// A regular expression from a file, in Python's syntax.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace thaw::detail::lora {

/// Thread-safe. Errors are from `caller`, and name `source`.
class Pattern {
 public:
  Pattern(std::string_view caller, std::string_view text, std::string_view source);

  /// Whether all of `subject` fits. One that backtracks without end is an error.
  bool matches(std::string_view subject) const;

 private:
  [[noreturn]] void refuse(const std::string& problem) const;

  std::string caller_, description_;
  std::shared_ptr<void> compiled_;
};

}  // namespace thaw::detail::lora
