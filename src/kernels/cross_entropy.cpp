#include "kernels/cross_entropy.h"

#include <array>
#include <cmath>

#include "kernels/tile.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/cross_entropy.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void skip_row(const CrossEntropy<T>& problem, size_t row) {
  problem.losses[row] = 0;
  if (problem.d_logits) std::fill_n(problem.d_logits + row * problem.classes, problem.classes, 0);
  if (problem.d_temperature) problem.d_temperature[row] = 0;
}

template <class T>
HWY_INLINE T count_unmasked(const T* x, size_t classes) {
  return sum_of<T>(classes, [&](auto slot) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Eq(slot.load(x, masked<T>), splat(masked<T>)), splat<T>(1));
  });
}

template <class T>
bool is_ignored(const CrossEntropy<T>& problem, size_t row) {
  return problem.labels && problem.labels[row] == problem.ignored_label;
}

/// For each of a group of rows: log p = (x - shift) * scale - log_sum.
template <class T>
struct Normalizers {
  std::array<T, tile_rows> shifts, sums, log_sums;
};

/// Each pass over a row waits for the one before, so a group takes each pass together.
template <class T>
HWY_INLINE void normalize_rows(const CrossEntropy<T>& problem, size_t first, size_t rows,
                               Normalizers<T>& out) {
  const size_t classes = problem.classes;
  const auto for_each_row = [&](const auto& body) HWY_ATTR {
    for (size_t i = 0; i < rows; ++i) {
      if (!is_ignored(problem, first + i)) body(i, problem.logits + (first + i) * classes);
    }
  };
  for_each_row([&](size_t i, const T* x) HWY_ATTR { out.shifts[i] = shift_of(x, classes); });
  for_each_row([&](size_t i, const T* x) HWY_ATTR {
    const auto shift = splat(out.shifts[i]);
    out.sums[i] = sum_of<T>(classes, [&](auto slot) HWY_ATTR {
      return exp_nonpositive(
          hn::Mul(hn::Sub(slot.load(x, masked<T>), shift), splat(problem.scale)));
    });
  });
  for_each_row([&](size_t i, const T* /*x*/) HWY_ATTR { out.log_sums[i] = std::log(out.sums[i]); });
}

template <class T>
HWY_INLINE void normalize_tile(const CrossEntropy<T>& problem, size_t first, size_t rows,
                               Normalizers<T>& out) {
  Tile<T> tile(problem.logits + first * problem.classes, rows, problem.classes);
  const T* end = tile.data() + problem.classes * tile_rows;
  for_each_slot<T>(0, rows, [&](auto slot) HWY_ATTR {
    auto shift = splat(std::numeric_limits<T>::lowest());
    for (const T* x = tile.data(); x < end; x += tile_rows) shift = hn::Max(shift, slot.load(x));
    auto sum = splat<T>(0);
    for (const T* x = tile.data(); x < end; x += tile_rows) {
      sum = hn::Add(sum,
                    exp_nonpositive(hn::Mul(hn::Sub(slot.load(x), shift), splat(problem.scale))));
    }
    slot.store(shift, out.shifts.data());
    slot.store(sum, out.sums.data());
    slot.store(hn::Log(Tag<T>(), sum), out.log_sums.data());
  });
}

/// The header's a_c is split in two: `on_label` at the label's class, and `spread` over all
/// classes, which only soft targets and smoothing have.
template <class T, bool has_spread>
HWY_INLINE void cross_entropy_row(const CrossEntropy<T>& problem, size_t row, T shift, T sum,
                                  T log_sum) {
  const size_t classes = problem.classes;
  const T* x = problem.logits + row * classes;
  const auto z = [&](auto slot) HWY_ATTR {
    return hn::Mul(hn::Sub(slot.load(x, masked<T>), splat(shift)), splat(problem.scale));
  };

  const T kept = 1 - problem.smoothing;
  const T uniform =
      has_spread && problem.smoothing > 0 ? problem.smoothing / count_unmasked(x, classes) : 0;
  const auto spread = [&](auto slot) HWY_ATTR {
    if constexpr (!has_spread) return splat<T>(0);
    auto a = hn::IfThenZeroElse(hn::Eq(slot.load(x, masked<T>), splat(masked<T>)), splat(uniform));
    if (problem.probabilities) {
      a = hn::MulAdd(slot.load(problem.probabilities + row * classes), splat(kept), a);
    }
    return problem.class_weights ? hn::Mul(a, slot.load(problem.class_weights)) : a;
  };
  const size_t label = problem.labels ? problem.labels[row] : 0;
  const T label_weight = problem.class_weights ? problem.class_weights[label] : 1;
  const T on_label = problem.labels ? kept * label_weight : 0;
  const T label_z = (x[label] - shift) * problem.scale;

  T mass = on_label;
  T loss = on_label == 0 ? 0 : on_label * (log_sum - label_z);
  if constexpr (has_spread) {
    mass += sum_of<T>(classes, spread);
    loss += sum_of<T>(classes, [&](auto slot) HWY_ATTR {
      const auto a = spread(slot);
      const auto term = hn::Mul(a, hn::Sub(splat(log_sum), z(slot)));
      return hn::IfThenZeroElse(hn::Eq(a, splat<T>(0)), term);
    });
  }
  problem.losses[row] = std::isnan(sum) ? sum : loss;
  if (!problem.d_logits && !problem.d_temperature) return;

  // The gradient is (mass * p - a) * factor, and the temperature's is -sum z * that.
  const T factor =
      (problem.d_losses ? problem.d_losses[row] : problem.d_every_loss) * problem.scale;
  const auto mass_over_sum = splat(mass / sum);
  const auto excess = [&](auto slot) HWY_ATTR {
    return hn::MulSub(exp_nonpositive(z(slot), negligible_logit), mass_over_sum, spread(slot));
  };
  if (problem.d_temperature) {
    const T moment = sum_of<T>(classes, [&](auto slot) HWY_ATTR {
      return hn::IfThenZeroElse(hn::Eq(z(slot), splat(masked<T>)), hn::Mul(z(slot), excess(slot)));
    });
    const T label_moment = label_z == masked<T> ? 0 : on_label * label_z;
    problem.d_temperature[row] = (label_moment - moment) * factor;
  }
  if (problem.d_logits) {
    T* dx = problem.d_logits + row * classes;
    for_each_slot<T>(0, classes, [&](auto slot) HWY_ATTR {
      slot.store(hn::Mul(excess(slot), splat(factor)), dx);
    });
    dx[label] -= static_cast<T>(static_cast<double>(on_label) * factor);
  }
}

template <class T, bool has_spread>
HWY_FLATTEN void cross_entropy_groups(const CrossEntropy<T> problem, size_t begin, size_t end) {
  const bool in_tiles = problem.classes <= most_tile_classes;
  const size_t group = in_tiles ? tile_rows : std::clamp<size_t>(2048 / problem.classes, 1, 16);
  Normalizers<T> found;
  for (size_t first = begin; first < end; first += group) {
    const size_t rows = std::min(group, end - first);
    in_tiles ? normalize_tile(problem, first, rows, found)
             : normalize_rows(problem, first, rows, found);
    for (size_t i = 0; i < rows; ++i) {
      if (is_ignored(problem, first + i) || found.sums[i] == 0) {
        skip_row(problem, first + i);
      } else {
        cross_entropy_row<T, has_spread>(problem, first + i, found.shifts[i], found.sums[i],
                                         found.log_sums[i]);
      }
    }
  }
}

template <class T>
void cross_entropy_rows(const CrossEntropy<T>& problem, size_t begin, size_t end) {
  const bool has_spread = problem.probabilities || problem.smoothing > 0;
  (has_spread ? cross_entropy_groups<T, true> : cross_entropy_groups<T, false>)(problem, begin,
                                                                                end);
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

void cross_entropy(const CrossEntropy<float>& problem, size_t begin, size_t end) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(cross_entropy_rows<float>)(problem, begin, end);
}

void cross_entropy(const CrossEntropy<double>& problem, size_t begin, size_t end) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(cross_entropy_rows<double>)(problem, begin, end);
}

}  // namespace thaw::kernels
#endif
