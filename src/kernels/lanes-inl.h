// What the softmax kernels share: walking an array a vector at a time, reductions, and exp.
// Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(THAW_KERNELS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_KERNELS_LANES_INL_H
#undef THAW_KERNELS_LANES_INL_H
#else
#define THAW_KERNELS_LANES_INL_H
#endif

#include <algorithm>
#include <limits>
#include <numbers>
#include <type_traits>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

/// The logit of a class that is masked out.
template <class T>
inline constexpr T masked = -std::numeric_limits<T>::infinity();

/// Probabilities below exp(-64), about 1e-28, get no gradient. In the matrix products that follow
/// they would turn into denormal floats, which many processors multiply very slowly.
inline constexpr float negligible_logit = -64;

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

/// One vector's place in an array. The last may be partial: its other lanes load as `fill`, which
/// is chosen to leave a reduction alone, and are not stored.
template <class T, bool partial>
struct Slot {
  size_t offset;
  size_t count = 0;

  HWY_INLINE Vec<T> load(const T* array, T fill = 0) const {
    if constexpr (partial) return hn::LoadNOr(splat(fill), Tag<T>(), array + offset, count);
    return hn::LoadU(Tag<T>(), array + offset);
  }

  HWY_INLINE void store(Vec<T> value, T* array) const {
    if constexpr (partial) {
      hn::StoreN(value, Tag<T>(), array + offset, count);
    } else {
      hn::StoreU(value, Tag<T>(), array + offset);
    }
  }
};

template <class T, class Body>
HWY_INLINE void for_each_slot(size_t begin, size_t end, const Body& body) {
  const size_t lanes = hn::Lanes(Tag<T>());
  for (; begin + lanes <= end; begin += lanes) body(Slot<T, false>{begin});
  if (begin < end) body(Slot<T, true>{begin, end - begin});
}

/// The sum of `term(slot)`. It is taken in short runs, or a float would stop growing in a long row.
template <class T, class Term>
HWY_INLINE T sum_of(size_t count, const Term& term) {
  constexpr size_t run = 1024;
  double total = 0;
  for (size_t begin = 0; begin < count; begin += run) {
    Vec<T> sum = splat<T>(0);
    for_each_slot<T>(begin, std::min(begin + run, count),
                     [&](auto slot) HWY_ATTR { sum = hn::Add(sum, term(slot)); });
    total += hn::ReduceSum(Tag<T>(), sum);
  }
  return static_cast<T>(total);
}

/// What to subtract from logits: their maximum, but finite, so that a row of -inf stays one.
template <class T>
HWY_INLINE T shift_of(const T* x, size_t count) {
  const Tag<T> tag;
  const size_t lanes = hn::Lanes(tag);
  Vec<T> top = splat(std::numeric_limits<T>::lowest());
  size_t done = 0;
  for (; done + 4 * lanes <= count; done += 4 * lanes) {
    const T* at = x + done;
    const auto low = hn::Max(hn::LoadU(tag, at), hn::LoadU(tag, at + lanes));
    const auto high = hn::Max(hn::LoadU(tag, at + 2 * lanes), hn::LoadU(tag, at + 3 * lanes));
    top = hn::Max(top, hn::Max(low, high));
  }
  for_each_slot<T>(done, count,
                   [&](auto slot) HWY_ATTR { top = hn::Max(top, slot.load(x, masked<T>)); });
  return hn::ReduceMax(tag, top);
}

/// exp(z) for z <= 0: exactly 1 at 0, exactly 0 at -inf, and NaN for NaN. A float is also 0 below
/// `cutoff`, which by default is where it would turn denormal.
template <class V>
HWY_INLINE V exp_nonpositive(V z, float cutoff = -87) {
  const hn::DFromV<V> tag;
  if constexpr (std::is_same_v<hn::TFromV<V>, double>) {
    return hn::IfThenElse(hn::IsNaN(z), z, hn::Exp(tag, z));
  } else {
    // Shorter than hn::Exp, which covers every z and yields denormals, which are slow to use.
    // exp(z) = 2^n * 2^f for a whole n and |f| <= 1/2. Adding 1.5 * 2^23 rounds to n, and with
    // the bias of 127 the lowest bits are then the exponent field of 2^n.
    const V log2_e = splat(std::numbers::log2e_v<float>);
    const V rounder = splat(0x1.8p23F + 127);
    const V rounded = hn::MulAdd(z, log2_e, rounder);
    const V f = hn::MulSub(z, log2_e, hn::Sub(rounded, rounder));
    const hn::RebindToUnsigned<decltype(tag)> bits;
    const V two_to_n = hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
    V two_to_f = hn::MulAdd(splat(1.53707048e-04F), f, splat(1.33998483e-03F));
    two_to_f = hn::MulAdd(two_to_f, f, splat(9.61837325e-03F));
    two_to_f = hn::MulAdd(two_to_f, f, splat(5.55032904e-02F));
    two_to_f = hn::MulAdd(two_to_f, f, splat(2.40226485e-01F));
    two_to_f = hn::MulAdd(two_to_f, f, splat(6.93147206e-01F));
    two_to_f = hn::MulAdd(two_to_f, f, splat(1.0F));
    return hn::IfThenZeroElse(hn::Lt(z, splat(cutoff)), hn::Mul(two_to_f, two_to_n));
  }
}

}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
