// How a class of modules takes part in the loading of its own weights.
#pragma once

#include <thaw/core/api.h>
#include <thaw/core/state_dict.h>

namespace thaw {

/// A second base for a module whose saved form has changed, or that has optional entries. To do the
/// same for one module of any class, see thaw::before_load.
class THAW_API Loadable {
 public:
  virtual ~Loadable() = default;

  /// Called by load_state_dict with the entries under this module, named from it, before anything
  /// is copied. It may edit them, or throw to refuse them. Inserting one of the module's own
  /// tensors keeps that tensor as it is, without counting it as missing.
  virtual void before_load(StateDict& weights) const = 0;

  /// Called by state_dict before it takes the tensors, to bring them into the form to be saved.
  virtual void before_save() const {}
};

}  // namespace thaw
