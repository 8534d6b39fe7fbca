#include "kernels/split_product.h"

#if defined(__x86_64__) && defined(__linux__)

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"  // GCC 12 warns of its own intrinsics.
#include <immintrin.h>
#pragma GCC diagnostic pop

#define THAW_AMX [[gnu::target("avx512f,amx-tile,amx-bf16")]]

namespace thaw::kernels {
namespace {

// The unit of work is a square of 32 x 32: two tiles of 16 rows, with 32 bfloat16 in each.
constexpr int64_t side = 32;
// A block of one factor, 384 x 384 once split, stays in the second-level cache while the other
// factor passes by in panels of 32 rows.
constexpr int64_t most_steps = 12, most_panels = 12;

using Vector = __m512;
struct alignas(64) Tile {
  Vector rows[16];
};

/// A square of a factor, as the three parts of each of its two tiles.
struct SplitSquare {
  Tile parts[3][2];
};

enum Part { high, middle, low };
enum class Role { left, right };

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The size of the fewest equal blocks of at most `most` squares.
int64_t block_size(int64_t size, int64_t most) {
  return side * divide_up(size, side * divide_up(size, side * most));
}

__mmask16 first_lanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, 16)) - 1; }

// GCC's tile intrinsics do not tell the compiler that they use memory.
void order_memory() { std::atomic_signal_fence(std::memory_order_seq_cst); }

THAW_AMX [[gnu::always_inline]] inline void transpose(Vector (&v)[16]) {
  Vector t[16];
#pragma GCC unroll 16
  for (int i = 0; i < 16; i += 2) {
    t[i] = _mm512_unpacklo_ps(v[i], v[i + 1]);
    t[i + 1] = _mm512_unpackhi_ps(v[i], v[i + 1]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < 16; i += 4) {
    v[i] = _mm512_shuffle_ps(t[i], t[i + 2], 0x44);
    v[i + 1] = _mm512_shuffle_ps(t[i], t[i + 2], 0xee);
    v[i + 2] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0x44);
    v[i + 3] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0xee);
  }
#pragma GCC unroll 16
  for (int i = 0; i < 4; ++i) {
    const Vector even = _mm512_shuffle_f32x4(v[i], v[i + 4], 0x88);
    const Vector odd = _mm512_shuffle_f32x4(v[i], v[i + 4], 0xdd);
    const Vector next_even = _mm512_shuffle_f32x4(v[i + 8], v[i + 12], 0x88);
    const Vector next_odd = _mm512_shuffle_f32x4(v[i + 8], v[i + 12], 0xdd);
    v[i] = _mm512_shuffle_f32x4(even, next_even, 0x88);
    v[i + 4] = _mm512_shuffle_f32x4(odd, next_odd, 0x88);
    v[i + 8] = _mm512_shuffle_f32x4(even, next_even, 0xdd);
    v[i + 12] = _mm512_shuffle_f32x4(odd, next_odd, 0xdd);
  }
}

/// Up to 16 x 16 floats with zeros around them. `lines` are `stride` apart and `length` long.
THAW_AMX void load_block(const float* data, int64_t stride, int64_t lines, int64_t length,
                         bool transposed, Tile& block) {
  const __mmask16 mask = first_lanes(length);
  Vector v[16];
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i)
    v[i] = _mm512_maskz_loadu_ps(i < lines ? mask : 0, data + i * stride);
  if (transposed) transpose(v);
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) block.rows[i] = v[i];
}

/// Takes the nearest bfloat16 out of each lane of `rest`, and returns it as a float32's bits.
THAW_AMX [[gnu::always_inline]] inline __m512i take_part(Vector& rest) {
  const __m512i rounded = _mm512_add_epi32(_mm512_castps_si512(rest), _mm512_set1_epi32(0x8000));
  const __m512i part = _mm512_and_si512(rounded, _mm512_set1_epi32(-0x10000));
  rest = _mm512_sub_ps(rest, _mm512_castsi512_ps(part));
  return part;
}

THAW_AMX [[gnu::always_inline]] inline Vector paired(__m512i first, __m512i second) {
  const __m512i upper = _mm512_and_si512(second, _mm512_set1_epi32(-0x10000));
  return _mm512_castsi512_ps(_mm512_or_si512(_mm512_srli_epi32(first, 16), upper));
}

// A tile holds pairs of bfloat16 that are 16 apart in depth. The rows of a left tile run along the
// depth, and those of a right tile across it.
THAW_AMX void split_square(const Factor& factor, int64_t depth, Role role, SplitSquare& square) {
  const bool along_depth = factor.depth_stride == 1;
  const bool transposed = along_depth != (role == Role::left);
  for (int64_t half = 0; half < 2; ++half) {
    Tile blocks[2];
    for (int64_t k = 0; k < 2; ++k) {
      const Factor part = factor.part(16 * half, factor.size - 16 * half, 16 * k);
      along_depth
          ? load_block(part.data, part.stride, part.size, depth - 16 * k, transposed, blocks[k])
          : load_block(part.data, part.depth_stride, depth - 16 * k, part.size, transposed,
                       blocks[k]);
    }
    for (int i = 0; i < 16; ++i) {
      Vector first = blocks[0].rows[i], second = blocks[1].rows[i];
      square.parts[high][half].rows[i] = paired(take_part(first), take_part(second));
      square.parts[middle][half].rows[i] = paired(take_part(first), take_part(second));
      square.parts[low][half].rows[i] =
          paired(_mm512_castps_si512(first), _mm512_castps_si512(second));
    }
  }
}

/// The first 32 rows of `factor`.
THAW_AMX void split_panel(const Factor& factor, int64_t depth, Role role, SplitSquare* squares) {
  for (int64_t k = 0; k < depth; k += side) {
    split_square(factor.part(0, factor.size, k), depth - k, role, squares[k / side]);
  }
}

/// Memory to fetch while the tiles are busy: at each step, some runs of 32 floats.
struct Lookahead {
  const float* data = nullptr;
  int64_t runs = 0, run_stride = 0, step_stride = 0;

  [[gnu::always_inline]] void fetch(int64_t step) const {
    for (int64_t run = 0; run < runs; ++run) {
      const float* first = data + step * step_stride + run * run_stride;
      for (const int offset : {0, 16, 31}) __builtin_prefetch(first + offset, 0, /*locality=*/2);
    }
  }
};

// Tiles 0 to 3 hold the sums, 4 and 5 a left part, and 6 and 7 a right part.
THAW_AMX [[gnu::always_inline]] inline void add_with_left(const Tile* left) {
  _tile_loadd(4, left, 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, left + 1, 64);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

THAW_AMX [[gnu::always_inline]] inline void add_with_right(const Tile* right) {
  _tile_loadd(6, right, 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(2, 5, 6);
  _tile_loadd(7, right + 1, 64);
  _tile_dpbf16ps(1, 4, 7);
  _tile_dpbf16ps(3, 5, 7);
}

/// Adds the sums in the tiles to the result. Returns whether one is NaN.
THAW_AMX bool write_square(const SplitProduct& p) {
  Vector sums[side][2];
  _tile_stored(0, &sums[0][0], 128);
  _tile_stored(1, &sums[0][1], 128);
  _tile_stored(2, &sums[16][0], 128);
  _tile_stored(3, &sums[16][1], 128);
  order_memory();
  __mmask16 nans = 0;
  for (int64_t half = 0; half < 2; ++half) {
    const __mmask16 mask = first_lanes(p.right.size - 16 * half);
    const Vector bias = p.bias ? _mm512_maskz_loadu_ps(mask, p.bias + 16 * half) : Vector{};
    for (int64_t row = 0; row < p.left.size; ++row) {
      float* out = p.out + row * p.out_stride + 16 * half;
      const Vector sum = sums[row][half], start = p.adds ? _mm512_maskz_loadu_ps(mask, out) : bias;
      nans |= _mm512_cmp_ps_mask(sum, sum, _CMP_UNORD_Q);
      _mm512_mask_storeu_ps(out, mask, _mm512_add_ps(start, sum));
    }
  }
  return nans != 0;
}

/// `p` is one square of the result. Returns whether a sum is NaN.
THAW_AMX bool multiply_panels(const SplitProduct& p, const SplitSquare* left,
                              const SplitSquare* right, const Lookahead& next_panel) {
  const int64_t steps = divide_up(p.depth, side);
  const int64_t runs = divide_up(side, steps);
  const Lookahead result{p.out, runs, p.out_stride, runs * p.out_stride};
  order_memory();
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t step = 0; step < steps; ++step) {
    const auto &a = left[step].parts, &b = right[step].parts;
    // In this order, each product shares an operand with the one before, and the largest is last.
    _tile_loadd(6, &b[high][0], 64);
    _tile_loadd(7, &b[high][1], 64);
    add_with_left(a[low]);
    add_with_left(a[middle]);
    next_panel.fetch(step);
    add_with_right(b[middle]);
    add_with_left(a[high]);
    result.fetch(step);
    add_with_right(b[low]);
    add_with_right(b[high]);
  }
  return write_square(p);
}

/// The `share`-th of `shares` parts of the first panel of `factor`.
Lookahead share_of_panel(const Factor& factor, int64_t share, int64_t shares) {
  if (factor.size <= 0) return {};
  const int64_t first = side * share / shares;
  const int64_t stride = factor.depth_stride == 1 ? factor.stride : factor.depth_stride;
  return {factor.data + first * stride, side * (share + 1) / shares - first, stride,
          side * factor.depth_stride};
}

/// `p` is one block deep, and its factor in the role `kept` is one block in size.
THAW_AMX bool multiply_block(const SplitProduct& p, Role kept, SplitSquare* scratch) {
  const bool keeps_left = kept == Role::left;
  const Factor &block = keeps_left ? p.left : p.right, &passing = keeps_left ? p.right : p.left;
  const int64_t steps = divide_up(p.depth, side), panels = divide_up(block.size, side);
  for (int64_t i = 0; i < panels; ++i) {
    split_panel(block.part(i * side, block.size - i * side), p.depth, kept, scratch + i * steps);
  }
  SplitSquare* panel = scratch + panels * steps;
  bool has_nan = false;
  for (int64_t first = 0; first < passing.size; first += side) {
    split_panel(passing.part(first, passing.size - first), p.depth,
                keeps_left ? Role::right : Role::left, panel);
    const Factor next = passing.part(first + side, passing.size - first - side);
    for (int64_t i = 0; i < panels; ++i) {
      const SplitSquare* other = scratch + i * steps;
      const Lookahead lookahead = share_of_panel(next, i, panels);
      has_nan |=
          keeps_left
              ? multiply_panels(p.part(i * side, side, first, side), other, panel, lookahead)
              : multiply_panels(p.part(first, side, i * side, side), panel, other, lookahead);
    }
  }
  return has_nan;
}

THAW_AMX void configure_tiles() {
  alignas(64) std::array<uint8_t, 64> config{/*palette=*/1};
  for (int tile = 0; tile < 8; ++tile) {
    config[16 + 2 * tile] = 64;  // bytes in a row
    config[48 + tile] = 16;      // rows
  }
  asm volatile("ldtilecfg %0" : : "m"(config));  // GCC 12's intrinsic reads only eight bytes of it.
}

THAW_AMX void release_tiles() { _tile_release(); }

}  // namespace

bool has_split_product() {
  static const bool has = [] {
    constexpr unsigned amx_bf16 = 1U << 22, amx_tile = 1U << 24;
    constexpr int request_permission = 0x1023, tile_data = 18;
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & amx_bf16) && (d & amx_tile) &&
           __builtin_cpu_supports("avx512f") &&
           syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }();
  return has;
}

bool split_product(const SplitProduct& product) {
  const int64_t rows = product.left.size, columns = product.right.size;
  const int64_t smaller = std::min(rows, columns);
  if (smaller <= 0) return false;
  const int64_t depth = block_size(product.depth, most_steps);
  const int64_t size = block_size(smaller, most_panels);
  thread_local std::vector<SplitSquare> scratch((most_panels + 1) * most_steps);
  bool has_nan = false;
  configure_tiles();
  for (int64_t first = 0; first < smaller; first += size) {
    const SplitProduct block = rows <= columns ? product.part(first, size, 0, columns)
                                               : product.part(0, rows, first, size);
    for (int64_t k = 0; k < product.depth; k += depth) {
      SplitProduct layer = block.layer(k, depth);
      layer.adds |= k > 0;
      has_nan |= multiply_block(layer, rows <= columns ? Role::left : Role::right, scratch.data());
    }
  }
  release_tiles();
  return has_nan;
}

}  // namespace thaw::kernels

#else

#include <stdexcept>

namespace thaw::kernels {

bool has_split_product() { return false; }

bool split_product(const SplitProduct& /*product*/) {
  throw std::logic_error("there are no AMX tiles");
}

}  // namespace thaw::kernels

#endif
