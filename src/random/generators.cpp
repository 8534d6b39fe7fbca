#include "random/generators.h"

#include <cstring>
#include <mutex>

#include <ATen/DeviceAccelerator.h>

#include "core/messages.h"

namespace thaw::detail {

Generators new_generators(uint64_t seed) {
  Generators generators;
  for (const auto& model : default_generators()) {
    generators.push_back(new_generator(model.device(), seed));
  }
  return generators;
}

size_t generator_index(std::string_view caller, at::Device device) {
  if (device.is_cpu()) return 0;
  const auto& generators = default_generators();
  if (generators.back().device().type() == device.type()) {
    const auto index = device.has_index() ? device.index() : at::accelerator::getDeviceIndex();
    if (index + 1 < std::ssize(generators)) return index + 1;
  }
  fail(caller, "this machine has no generator for the device ", device, ".");
}

void seed_generators(const Generators& generators, uint64_t seed) {
  for (auto generator : generators) {
    const std::lock_guard lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

GeneratorStates get_states(const Generators& generators) {
  GeneratorStates states;
  for (auto generator : generators) {
    const std::lock_guard lock(generator.mutex());
    states.push_back(generator.get_state());
  }
  return states;
}

void set_states(const Generators& generators, const GeneratorStates& states) {
  for (size_t i = 0; i < generators.size(); ++i) {
    auto generator = generators[i];
    const std::lock_guard lock(generator.mutex());
    if (states[i].defined()) generator.set_state(states[i]);
  }
}

bool same_state(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.nbytes() == b.nbytes() &&
         std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

void write_states(const GeneratorStates& states, std::string_view prefix, StateDict& saved) {
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].defined()) {
      saved.insert(concat(prefix, default_generators()[i].device()), states[i].clone());
    }
  }
}

GeneratorStates read_states(std::string_view caller, const StateDict& saved,
                            std::string_view prefix) {
  GeneratorStates states;
  for (auto spare : new_generators(0)) {
    const auto name = concat(prefix, spare.device());
    const auto* state = saved.find(name);
    if (!state && spare.device().is_cpu()) fail(caller, "the entry ", quote(name), " is missing.");
    try {
      if (state) spare.set_state(state->to(at::kCPU).contiguous());
    } catch (const c10::Error& error) {
      fail(caller, quote(name),
           " is not the state of a generator: ", error.what_without_backtrace(), ".");
    }
    states.push_back(state ? spare.get_state() : at::Tensor());
  }
  return states;
}

}  // namespace thaw::detail
