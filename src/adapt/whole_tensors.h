// The tensors of the base that an adapter changes as they are: those of its whole modules, and
// buffers, such as a BatchNorm's statistics. It keeps their first values, for Lora::disable.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>

#include "compat/tensor.h"

namespace thaw::detail::lora {

/// The model's own parameters and buffers that a state dict has, under its names.
StateDict stored_tensors(const ModuleRef& model);

class WholeTensors {
 public:
  /// `base` is stored_tensors of the model, and `names` those in it that belong to the adapter.
  WholeTensors(const ModuleRef& model, StateDict base, std::set<std::string> names);

  /// What the adapter's file must hold: those that were named, and any other that has changed or
  /// has been made to train.
  StateDict to_save() const;
  const StateDict& base() const { return base_; }

  /// Gives the model its first values, and back its present ones.
  void show_first_values();
  void show_present_values();

 private:
  struct Entry {
    at::Tensor tensor, first_values;
    at::Tensor present_values = {};
    std::optional<VersionMark> version = {};
  };

  bool has_changed(const at::Tensor& tensor) const;

  StateDict base_;
  std::set<std::string> names_;
  std::map<const void*, Entry> entries_;
  /// Of the other tensors: the dtype, and a digest of a sample of the values.
  std::map<const void*, std::pair<at::ScalarType, uint64_t>> first_samples_;
};

}  // namespace thaw::detail::lora
