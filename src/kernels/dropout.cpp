#include "kernels/dropout.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/dropout.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

// 24 random bits for each index: three rounds of multiplying and folding, keyed by both halves of
// the seed. The multipliers are the golden ratio and those of MurmurHash3's finaliser.
template <class D>
HWY_INLINE hn::Vec<D> random_bits(D d, hn::Vec<D> index, uint64_t seed) {
  auto bits = hn::Add(index, hn::Set(d, static_cast<uint32_t>(seed)));
  bits = hn::Mul(bits, hn::Set(d, 0x9e3779b1U));
  bits = hn::Xor3(bits, hn::ShiftRight<16>(bits), hn::Set(d, static_cast<uint32_t>(seed >> 32)));
  bits = hn::Mul(bits, hn::Set(d, 0x85ebca6bU));
  bits = hn::Xor(bits, hn::ShiftRight<13>(bits));
  return hn::ShiftRight<8>(hn::Mul(bits, hn::Set(d, 0xc2b2ae35U)));
}

void dropout(const DropoutMask& mask, int64_t first, int64_t count, const float* x, float* y) {
  const hn::ScalableTag<float> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const uint64_t seed = mask.seed;
  const auto threshold = hn::Set(du, static_cast<uint32_t>(mask.probability * (1U << 24)));
  const auto scale =
      hn::Set(d, mask.probability < 1 ? static_cast<float>(1 / (1 - mask.probability)) : 0.0F);
  for_each_slot<float>(0, count, [&](auto slot) HWY_ATTR {
    const auto index = hn::Iota(du, static_cast<uint32_t>(first + slot.offset));
    const auto drop = hn::RebindMask(d, hn::Lt(random_bits(du, index, seed), threshold));
    slot.store(hn::Mul(slot.load(x), hn::IfThenZeroElse(drop, scale)), y);
  });
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

HWY_EXPORT(dropout);

void dropout(const DropoutMask& mask, int64_t first, int64_t count, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(dropout)(mask, first, count, x, y);
}

}  // namespace thaw::kernels
#endif
