// Applying a selector on behalf of a public call, in whose name any error is raised.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/tree.h>

namespace thaw::detail {

struct THAW_API Selection {
  using Reach = Selector::Reach;

  /// The positions of the selected `paths`. A term that names none of them, or an empty result, is
  /// an error that suggests the nearest names. `noun` says what the paths name.
  static std::vector<size_t> among(std::string_view caller, const std::vector<std::string>& paths,
                                   const Selector& selector, Reach reach, std::string_view noun);
};

THAW_API std::vector<NamedModule> select_modules(std::string_view caller, const ModuleRef& model,
                                                 const Selector& selector);
StateDict select_parameters(std::string_view caller, const ModuleRef& model,
                            const Selector& selector);

}  // namespace thaw::detail
