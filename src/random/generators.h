// One generator for each device of this machine, handled as a set.
#pragma once

#include <string_view>
#include <vector>

#include <ATen/core/Generator.h>

#include <thaw/core/state_dict.h>

#include "compat/operators.h"

namespace thaw::detail {

/// Both are in the order of default_generators(). An undefined state stands for none.
using Generators = std::vector<at::Generator>;
using GeneratorStates = std::vector<at::Tensor>;

Generators new_generators(uint64_t seed);

/// The position of `device` in these lists. Without an index it means the current one of its kind.
size_t generator_index(std::string_view caller, at::Device device);

void seed_generators(const Generators& generators, uint64_t seed);
GeneratorStates get_states(const Generators& generators);
void set_states(const Generators& generators, const GeneratorStates& states);
bool same_state(const at::Tensor& a, const at::Tensor& b);

/// Appends copies named `prefix` and the device.
void write_states(const GeneratorStates& states, std::string_view prefix, StateDict& saved);
/// The reverse. Each state is tried on a spare generator, so setting the result cannot fail.
GeneratorStates read_states(std::string_view caller, const StateDict& saved,
                            std::string_view prefix);

}  // namespace thaw::detail
