// Applying a selector on behalf of a public call, in whose name any error is raised.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/tree.h>

namespace thaw::detail {

/// Paths to select among. A term costs only as much as there is under the names that it begins
/// with.
class THAW_API Selection {
 public:
  using Reach = Selector::Reach;
  using Positions = std::vector<size_t>;

  /// `noun` says what the paths name.
  Selection(std::vector<std::string> paths, std::string_view noun);

  /// Ascending. A term that names no path, or an empty result, is an error that suggests the
  /// nearest names.
  Positions select(std::string_view caller, const Selector& selector, Reach reach) const;
  /// What each term names that does not exclude, before any exclusion.
  std::vector<Positions> by_term(const Selector& selector, Reach reach) const;

  const std::vector<std::string>& paths() const { return paths_; }

 private:
  Positions named_by(const Selector::Term& term, Reach reach) const;

  std::vector<std::string> paths_;
  std::string_view noun_;
  Positions alphabetical_;
};

Selection selection_of(const std::vector<NamedModule>& modules);

THAW_API std::vector<NamedModule> select_modules(std::string_view caller, const ModuleRef& model,
                                                 const Selector& selector);
StateDict select_parameters(std::string_view caller, const ModuleRef& model,
                            const Selector& selector);

}  // namespace thaw::detail
