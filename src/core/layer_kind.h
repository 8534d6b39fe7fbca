// What kind of layer a module is, eager or TorchScript.
#pragma once

#include <initializer_list>
#include <string_view>

#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// Whether it is libtorch's own class of one of these names, or the encoder's LayerNorm.
bool is_stock(const ModuleRef& module, std::initializer_list<std::string_view> types);

/// A ModuleList or a ModuleDict, which holds modules and has no forward.
bool is_container(const ModuleRef& module);

THAW_API bool is_embedding(const ModuleRef& module);

/// One of libtorch's norm layers, or a module without children or weight matrices that has the word
/// Norm in its class name: RMSNorm, but not WeightNormLinear.
bool is_norm_layer(const ModuleRef& module);

/// "bias", and names like an RNN's "bias_ih_l0" and attention's "in_proj_bias".
bool is_bias(std::string_view parameter_name);

}  // namespace thaw::detail
