// The limits on what a weights file may ask of its reader. docs/formats.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace thaw::detail {

inline constexpr uint64_t max_header_bytes = 100'000'000;
inline constexpr size_t max_dimensions = 64;
inline constexpr size_t max_pickle_steps = 10'000'000;
inline constexpr size_t max_pickle_depth = 64;
/// For an expanded view, which repeats the elements of its storage.
inline constexpr int64_t max_repeated_elements = int64_t{1} << 28;

}  // namespace thaw::detail
