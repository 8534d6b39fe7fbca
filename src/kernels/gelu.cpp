#include "kernels/gelu.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/gelu.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

// Returns Φ(x), and sets `density` to Φ′(x).
template <GeluForm Form, class D, class V = hn::Vec<D>>
HWY_INLINE V distribution(D d, V x, V& density) {
  const V one = splat(1.0F);
  const V half = splat(0.5F);
  // Beyond 10, Φ is 0 or 1 to 23 digits. Going on would bring denormals, which are slow.
  const V limit = splat(10.0F);
  const V distance = hn::Min(hn::Abs(x), limit);
  const V square = hn::Mul(distance, distance);
  if constexpr (Form == GeluForm::erf) {
    // Abramowitz and Stegun 26.2.17: 1 - Φ(|x|) = Φ′(x)·polynomial(1 / (1 + 0.2316419·|x|)).
    const V bell = exp_nonpositive(hn::Mul(square, hn::Neg(half)));
    density = hn::IfThenElseZero(hn::Lt(distance, limit), hn::Mul(bell, splat(0.39894228F)));
    const V t = hn::Div(one, hn::MulAdd(distance, splat(0.2316419F), one));
    V sum = hn::MulAdd(t, splat(1.330274429F), splat(-1.821255978F));
    sum = hn::MulAdd(t, sum, splat(1.781477937F));
    sum = hn::MulAdd(t, sum, splat(-0.356563782F));
    sum = hn::MulAdd(t, sum, splat(0.319381530F));
    const V ratio = hn::Mul(t, sum);
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(ratio, density),
                          hn::NegMulAdd(ratio, density, one));
  } else {
    constexpr float linear = 0.79788456F;
    constexpr float cubic = linear * 0.044715F;
    const V tanh = hn::Tanh(
        d, hn::Mul(hn::CopySign(distance, x), hn::MulAdd(square, splat(cubic), splat(linear))));
    density = hn::Mul(hn::NegMulAdd(tanh, tanh, one),
                      hn::MulAdd(square, splat(1.5F * cubic), splat(0.5F * linear)));
    return hn::MulAdd(tanh, half, half);
  }
}

template <GeluForm Form>
HWY_INLINE void gelu_loop(int64_t count, const float* x, const float* dy, float* y) {
  for_each_slot<float>(0, count, [&](auto slot) HWY_ATTR {
    const auto input = slot.load(x);
    auto density = splat(0.0F);
    const auto phi = distribution<Form>(Tag<float>(), input, density);
    slot.store(dy ? hn::Mul(hn::MulAdd(input, density, phi), slot.load(dy)) : hn::Mul(input, phi),
               y);
  });
}

void gelu(GeluForm form, int64_t count, const float* x, const float* dy, float* y) {
  form == GeluForm::erf ? gelu_loop<GeluForm::erf>(count, x, dy, y)
                        : gelu_loop<GeluForm::tanh>(count, x, dy, y);
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

HWY_EXPORT(gelu);

void gelu(GeluForm form, int64_t count, const float* x, const float* dy, float* y) {
  HWY_DYNAMIC_DISPATCH(gelu)(form, count, x, dy, y);
}

}  // namespace thaw::kernels
#endif
