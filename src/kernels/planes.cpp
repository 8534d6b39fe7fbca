#include "kernels/planes.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/planes.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

// A lane is one window. Columns in the padding are read as the nearest real one, which is in the
// same window and so changes neither the maximum nor its place.
void max_pool(const PoolAxis& rows, const PoolAxis& columns, const float* x, float* y,
              int64_t* places) {
  const Tag<float> d;
  const hn::RebindToSigned<Tag<float>> di;
  const auto whole = [&](int64_t value)
                         HWY_ATTR { return hn::Set(di, static_cast<int32_t>(value)); };
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t width = columns.outputs();
  HWY_ALIGN int32_t found[hn::MaxLanes(di)];

  for (int64_t row = 0; row < rows.outputs(); ++row) {
    const int64_t top = row * rows.stride - rows.padding;
    const int64_t first = std::max<int64_t>(top, 0), end = std::min(top + rows.kernel, rows.size);
    for (int64_t column = 0; column < width; column += lanes) {
      const auto left =
          hn::Sub(hn::Mul(hn::Iota(di, static_cast<int32_t>(column)), whole(columns.stride)),
                  whole(columns.padding));
      const auto place_of = [&](int64_t line, int64_t offset) HWY_ATTR {
        const auto inside =
            hn::Clamp(hn::Add(left, whole(offset)), whole(0), whole(columns.size - 1));
        return hn::Add(inside, whole(line * columns.size));
      };
      auto best = splat(masked<float>);
      auto best_place = place_of(first, 0);
      for (int64_t line = first; line < end; ++line) {
        for (int64_t offset = 0; offset < columns.kernel; ++offset) {
          const auto place = place_of(line, offset);
          const auto value = hn::GatherIndex(d, x, place);
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          best_place = hn::IfThenElse(hn::RebindMask(di, wins), place, best_place);
        }
      }
      const int64_t count = std::min(lanes, width - column);
      hn::StoreN(best, d, y + row * width + column, count);
      hn::Store(best_place, di, found);
      std::copy_n(found, count, places + row * width + column);
    }
  }
}

// Calls visit(offset of the plane, slot).
template <class Visit>
HWY_INLINE void for_each_slot_of(const Channel& channel, const Visit& visit) {
  for (int64_t plane = 0; plane < channel.count; ++plane) {
    for_each_slot<float>(0, channel.size,
                         [&](auto slot) HWY_ATTR { visit(plane * channel.stride, slot); });
  }
}

// In float32 over short runs, and in float64 over those.
template <class Term>
HWY_INLINE double sum_over(const Channel& channel, const Term& term) {
  double total = 0;
  auto run = splat(0.0F);
  unsigned length = 0;
  for_each_slot_of(channel, [&](int64_t at, auto slot) HWY_ATTR {
    run = hn::Add(run, term(at, slot));
    if (++length % 32 != 0) return;
    total += hn::ReduceSum(Tag<float>(), run);
    run = splat(0.0F);
  });
  return total + hn::ReduceSum(Tag<float>(), run);
}

Moments moments_of(const Channel& channel, const float* x) {
  const auto count = static_cast<double>(channel.count * channel.size);
  const double mean =
      sum_over(channel, [&](int64_t at, auto slot) HWY_ATTR { return slot.load(x + at); }) / count;
  const auto centre = static_cast<float>(mean);
  const double squares = sum_over(channel, [&](int64_t at, auto slot) HWY_ATTR {
    const auto distance = hn::Sub(slot.load(x + at, centre), splat(centre));
    return hn::Mul(distance, distance);
  });
  return {mean, squares / count};
}

void normalize(const Channel& channel, const float* x, float mean, float scale, float shift,
               float* y) {
  for_each_slot_of(channel, [&](int64_t at, auto slot) HWY_ATTR {
    const auto distance = hn::Sub(slot.load(x + at), splat(mean));
    slot.store(hn::MulAdd(distance, splat(scale), splat(shift)), y + at);
  });
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

HWY_EXPORT(max_pool);
HWY_EXPORT(moments_of);
HWY_EXPORT(normalize);

void max_pool(const PoolAxis& rows, const PoolAxis& columns, const float* x, float* y,
              int64_t* places) {
  HWY_DYNAMIC_DISPATCH(max_pool)(rows, columns, x, y, places);
}

Moments moments_of(const Channel& channel, const float* x) {
  return HWY_DYNAMIC_DISPATCH(moments_of)(channel, x);
}

void normalize(const Channel& channel, const float* x, float mean, float scale, float shift,
               float* y) {
  HWY_DYNAMIC_DISPATCH(normalize)(channel, x, mean, scale, shift, y);
}

}  // namespace thaw::kernels
#endif
