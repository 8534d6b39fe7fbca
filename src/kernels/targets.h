// Which instruction sets get a copy of each kernel. Include this before any Highway header.
#pragma once

// These add nothing that the kernels use to the set below them, and each costs compile time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)

#include <hwy/detect_targets.h>

#ifndef HWY_AVX10_2  // New in Highway 1.3.
#define HWY_AVX10_2 0
#endif
