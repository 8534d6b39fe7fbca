// What libtorch asks of any accelerator: its devices, streams, generators and pinned memory.
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "generator.h"
#include "simulated_device.h"

namespace thaw::testing::simulated {
namespace {

constexpr auto kind = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex device_count = 2;
thread_local c10::DeviceIndex present_device = 0;

struct Records {
  std::mutex mutex;
  std::vector<std::string> waits;
  std::set<const void*> pinned;
};

Records& records() {
  static auto* const all = new Records;  // Tensors may outlive any static.
  return *all;
}

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* const memory = std::aligned_alloc(64, bytes / 64 * 64 + 64);
    const std::scoped_lock lock(records().mutex);
    records().pinned.insert(memory);
    return {memory, memory, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  static void release(void* memory) {
    const std::scoped_lock lock(records().mutex);
    records().pinned.erase(memory);
    std::free(memory);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_count; }
  c10::DeviceIndex getCurrentDevice() const override { return present_device; }
  bool isPinnedPtr(const void* memory) const override { return is_pinned(memory); }

  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const allocator = new PinnedAllocator;
    return allocator;
  }

  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<Generator>(index < 0 ? present_device : index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    static const auto* const all = new std::vector{getNewGenerator(0), getNewGenerator(1)};
    return all->at(index < 0 ? present_device : index);
  }
};

/// Each operator is done when it returns, so one stream will do, and events have nothing to do.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kind; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count; }
  c10::Device getDevice() const override { return {kind, present_device}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) present_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device.has_index() ? device : getDevice());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { note_wait("a stream"); }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { note_wait("a device"); }

  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override { note_wait("an event"); }
};

void write_waits() {
  const char* const path = std::getenv("SIMULATED_WAITS");
  if (path == nullptr) return;
  std::ofstream file(path, std::ios::app);
  for (const std::string& wait : take_waits()) file << wait << '\n';
}

[[maybe_unused]] const bool is_registered = [] {
  c10::register_privateuse1_backend("simulated");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  const c10::impl::DeviceGuardImplRegistrar guard(kind, new Guard);
  return std::atexit(write_waits) == 0;
}();

}  // namespace

std::vector<std::string> take_waits() {
  const std::scoped_lock lock(records().mutex);
  return std::exchange(records().waits, {});
}

void note_wait(std::string what) {
  const std::scoped_lock lock(records().mutex);
  records().waits.push_back(std::move(what));
}

bool is_pinned(const void* memory) {
  const std::scoped_lock lock(records().mutex);
  return records().pinned.contains(memory);
}

}  // namespace thaw::testing::simulated
