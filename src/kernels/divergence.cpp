#include "kernels/divergence.h"

#include <cmath>

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/divergence.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

/// One model's row: its probabilities are exp(z) / sum.
template <class T>
struct Softened {
  HWY_INLINE Softened(const T* logits, size_t classes, T scale)
      : logits(logits), scale(scale), shift(shift_of(logits, classes)) {
    sum = sum_of<T>(classes, [&](auto slot) HWY_ATTR { return exp_nonpositive(z(slot)); });
  }

  template <class Place>
  HWY_INLINE Vec<T> z(Place slot) const {
    return hn::Mul(hn::Sub(slot.load(logits, masked<T>), splat(shift)), splat(scale));
  }

  template <class Place>
  HWY_INLINE Vec<T> probability(Place slot) const {
    return hn::Mul(exp_nonpositive(z(slot), negligible_logit), splat(1 / sum));
  }

  const T* logits;
  T scale, shift, sum = 0;
};

/// weight * value, but 0 where the weight is 0, even if the value is not finite.
template <class V>
HWY_INLINE V weighted(V weight, V value) {
  return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(hn::DFromV<V>())), hn::Mul(weight, value));
}

template <class T>
HWY_INLINE void divergence_row(const Divergence<T>& problem, size_t row) {
  const size_t classes = problem.classes;
  T* logits = problem.student + row * classes;
  const Softened<T> p(logits, classes, problem.scale);
  const Softened<T> q(problem.teacher + row * classes, classes, problem.scale);
  if (p.sum == 0 || q.sum == 0) {
    problem.losses[row] = 0;
    if (problem.d_losses) std::fill_n(logits, classes, 0);
    if (problem.d_temperature) problem.d_temperature[row] = 0;
    return;
  }

  // Taking the difference in each class keeps the digits that two entropies would cancel.
  const auto offset = splat(static_cast<T>(std::log(static_cast<double>(p.sum) / q.sum)));
  const auto log_ratio = [&](auto slot)
                             HWY_ATTR { return hn::Add(hn::Sub(q.z(slot), p.z(slot)), offset); };
  const auto term = [&](auto slot)
                        HWY_ATTR { return weighted(exp_nonpositive(q.z(slot)), log_ratio(slot)); };
  const T loss = sum_of<T>(classes, term) / q.sum;
  problem.losses[row] = loss < 0 ? 0 : loss;  // Rounding can take it below zero.
  if (!problem.d_losses) return;

  const T factor = problem.d_losses[row] * problem.scale;
  const auto excess = [&](auto slot)
                          HWY_ATTR { return hn::Sub(p.probability(slot), q.probability(slot)); };
  if (problem.d_temperature) {
    // It is -sum z * dloss/dz / T over both models' z.
    problem.d_temperature[row] = -factor * sum_of<T>(classes, [&](auto slot) HWY_ATTR {
      const auto by_teacher = weighted(q.probability(slot), hn::Sub(log_ratio(slot), splat(loss)));
      return hn::Add(weighted(excess(slot), p.z(slot)), weighted(by_teacher, q.z(slot)));
    });
  }
  for_each_slot<T>(0, classes, [&](auto slot) HWY_ATTR {
    slot.store(hn::Mul(excess(slot), splat(factor)), logits);
  });
}

template <class T>
HWY_FLATTEN void divergence_rows(const Divergence<T>& problem, size_t begin, size_t end) {
  for (size_t row = begin; row < end; ++row) divergence_row(problem, row);
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

void divergence(const Divergence<float>& problem, size_t begin, size_t end) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(divergence_rows<float>)(problem, begin, end);
}

void divergence(const Divergence<double>& problem, size_t begin, size_t end) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(divergence_rows<double>)(problem, begin, end);
}

}  // namespace thaw::kernels
#endif
