#include "kernels/half.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/half.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

template <class Short>
void widen_from(const uint16_t* from, size_t count, float* to) {
  const hn::Rebind<uint16_t, Tag<float>> bits;
  const hn::Rebind<Short, Tag<float>> shorts;
  for_each_slot<float>(0, count, [&](auto slot) HWY_ATTR {
    const auto loaded = slot.count == 0 ? hn::LoadU(bits, from + slot.offset)
                                        : hn::LoadN(bits, from + slot.offset, slot.count);
    auto wide = hn::PromoteTo(Tag<float>(), hn::BitCast(shorts, loaded));
    if constexpr (std::is_same_v<Short, hwy::float16_t>) {
      // Where Highway emulates float16, infinities and NaNs come out as numbers beyond its range.
      const auto special = hn::Gt(hn::Abs(wide), splat(65504.0F));
      wide = hn::Or(wide, hn::IfThenElseZero(special, hn::Inf(Tag<float>())));
    }
    slot.store(wide, to);
  });
}

template <class Short>
void narrow_to(const float* from, size_t count, uint16_t* to) {
  const hn::Rebind<uint16_t, Tag<float>> bits;
  const hn::Rebind<Short, Tag<float>> shorts;
  for_each_slot<float>(0, count, [&](auto slot) HWY_ATTR {
    const auto rounded = hn::BitCast(bits, hn::DemoteTo(shorts, slot.load(from)));
    if (slot.count == 0) {
      hn::StoreU(rounded, bits, to + slot.offset);
    } else {
      hn::StoreN(rounded, bits, to + slot.offset, slot.count);
    }
  });
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

void widen(Half format, const uint16_t* from, size_t count, float* to) {
  if (format == Half::bfloat16) {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(widen_from<hwy::bfloat16_t>)(from, count, to);
  } else {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(widen_from<hwy::float16_t>)(from, count, to);
  }
}

void narrow(Half format, const float* from, size_t count, uint16_t* to) {
  if (format == Half::bfloat16) {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(narrow_to<hwy::bfloat16_t>)(from, count, to);
  } else {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(narrow_to<hwy::float16_t>)(from, count, to);
  }
}

}  // namespace thaw::kernels
#endif
