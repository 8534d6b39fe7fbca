#include "compat/autocast.h"

#include <ATen/autocast_mode.h>

#include <thaw/core/autocast.h>

#include "core/messages.h"

namespace thaw {
namespace {

void set_autocast(c10::DeviceType device, bool enabled, c10::ScalarType dtype) {
  at::autocast::set_autocast_enabled(device, enabled);
  at::autocast::set_autocast_dtype(device, dtype);
  // The cache is keyed by weight alone: its casts may be of another dtype, or off the graph.
  at::autocast::clear_cache();
}

void set_autocast(const detail::AutocastState& state) {
  for (const auto& setting : state.settings) {
    set_autocast(setting.device, setting.enabled, setting.dtype);
  }
  at::autocast::set_autocast_cache_enabled(state.caches_weights);
}

}  // namespace

AutocastScope::AutocastScope(c10::DeviceType device, c10::ScalarType dtype) : device_(device) {
  if (!at::autocast::is_autocast_available(device)) {
    detail::fail("AutocastScope", "libtorch has no autocast for ", device, " devices.");
  }
  if (dtype != at::kBFloat16 && dtype != at::kHalf && dtype != at::kFloat) {
    detail::fail("AutocastScope", "the dtype is ", dtype,
                 ". It must be bfloat16, float16, or float32 to turn autocast off.");
  }
  was_enabled_ = at::autocast::is_autocast_enabled(device);
  previous_dtype_ = at::autocast::get_autocast_dtype(device);
  kept_casts_ = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(false);  // It does not notice that a weight changed.
  const bool enabled = dtype != at::kFloat;
  set_autocast(device, enabled, enabled ? dtype : previous_dtype_);
}

AutocastScope::~AutocastScope() {
  set_autocast(device_, was_enabled_, previous_dtype_);
  at::autocast::set_autocast_cache_enabled(kept_casts_);
}

namespace detail {

std::optional<c10::ScalarType> autocast_dtype(c10::DeviceType device) {
  if (at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device)) {
    return at::autocast::get_autocast_dtype(device);
  }
  return std::nullopt;
}

AutocastState AutocastState::capture() {
  AutocastState state{.caches_weights = at::autocast::is_autocast_cache_enabled()};
  for (int index = 0; index < c10::COMPILE_TIME_MAX_DEVICE_TYPES; ++index) {
    const auto device = static_cast<c10::DeviceType>(index);
    if (!at::autocast::is_autocast_available(device)) continue;
    state.settings.push_back({device, at::autocast::is_autocast_enabled(device),
                              at::autocast::get_autocast_dtype(device)});
  }
  return state;
}

AutocastStateScope::AutocastStateScope(const AutocastState& state)
    : previous_(AutocastState::capture()) {
  set_autocast(state);
}

AutocastStateScope::~AutocastStateScope() { set_autocast(previous_); }

}  // namespace detail
}  // namespace thaw
