// What freezing and parameter groups need to know about the parts of a model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>

namespace thaw::detail {

/// A module without children whose class has the word Norm in its name: BatchNorm2d, RMSNorm.
bool is_norm_layer(const ModuleRef& module);

/// "bias", and names like an RNN's "bias_ih_l0" and attention's "in_proj_bias".
bool is_bias(std::string_view parameter_name);

/// The outermost path at or above `path` that `layers` matches. `layers` must cover `path`.
std::string_view layer_of(const Selector& layers, std::string_view path);

/// The layers that have selected parameters, in the order of the tree.
std::vector<std::string> find_layers(std::string_view caller, const ModuleRef& model,
                                     const Selector& layers);

/// Fails unless each term names a module or a parameter, and some parameter is selected. Unlike
/// select_parameters it lets a term name a Dropout, as long as another names a parameter.
void check_selects_parameters(std::string_view caller, const ModuleRef& model,
                              const Selector& selector);

}  // namespace thaw::detail
