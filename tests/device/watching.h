// The cases of this suite run on the simulated device, and ask it what a GPU would have waited for.
#pragma once

#include <catch2/matchers/catch_matchers_container_properties.hpp>

#include "compat/op_watcher.h"
#include "simulated_device.h"
#include "support/testing.h"

namespace thaw::testing {

inline const torch::Device device(torch::kPrivateUse1, 0), second_device(torch::kPrivateUse1, 1);

using Names = std::vector<std::string>;

inline Names waits_in(const std::function<void()>& work) {
  simulated::take_waits();
  work();
  return simulated::take_waits();
}

/// The kernels of attention that `forward` calls, each once. A mask of pairs has a name of its own.
inline Names attention_in(const std::function<void()>& forward) {
  std::set<std::string> found;
  const detail::OpWatcher watcher([&](const detail::Operation& operation) {
    if (operation.name() == "aten::_flash_attention_forward") found.insert("flash");
    if (operation.name() == "aten::_efficient_attention_forward") found.insert("efficient");
    if (operation.name() != "aten::scaled_dot_product_attention") return;
    const c10::IValue& mask = operation.inputs[3];
    found.insert(mask.isTensor() && mask.toTensor().size(-2) > 1 ? "dense mask" : "padded");
  });
  forward();
  return {found.begin(), found.end()};
}

}  // namespace thaw::testing

#define CHECK_NEVER_WAITS(...) \
  CHECK_THAT(::thaw::testing::waits_in([&] { __VA_ARGS__; }), ::Catch::Matchers::IsEmpty())
