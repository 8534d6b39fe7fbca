// A device's generator, which has one of the CPU's inside for the kernels to draw from.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

namespace thaw::testing::simulated {

struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({c10::DeviceType::PrivateUse1, index},
                      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { inner.set_current_seed(seed); }
  uint64_t current_seed() const override { return inner.current_seed(); }
  uint64_t seed() override { return inner.seed(); }
  void set_offset(uint64_t offset) override { inner.set_offset(offset); }
  uint64_t get_offset() const override { return inner.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    inner.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return inner.unsafeGetGeneratorImpl()->get_state();
  }
  GeneratorImpl* clone_impl() const override {
    auto* const copy = new Generator(device().index());
    copy->inner = inner.clone();
    return copy;
  }

  at::Generator inner = at::detail::createCPUGenerator();
};

}  // namespace thaw::testing::simulated
