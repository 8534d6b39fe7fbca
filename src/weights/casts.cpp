#include "weights/casts.h"

#include <cmath>

#include <ATen/ATen.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

/// Integers and bools, then reals, then complex numbers.
int kind_of(at::ScalarType dtype) {
  return c10::isComplexType(dtype) ? 2 : static_cast<int>(c10::isFloatingType(dtype));
}

/// The lowest and the highest finite value, as float64 on the CPU.
at::Tensor finite_extremes(at::Tensor values) {
  if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
  const auto dtype = values.scalar_type();
  if (c10::isFloat8Type(dtype) || c10::isBarebonesUnsignedType(dtype))
    values = values.to(at::kDouble);
  const auto extremes_of = [](const at::Tensor& all) {
    const auto [low, high] = at::aminmax(all);
    return at::stack({low, high}).to(at::kCPU, at::kDouble);
  };
  const at::Tensor extremes = extremes_of(values);
  return extremes.isfinite().all().item<bool>() ? extremes
                                                : extremes_of(values.nan_to_num(0, 0, 0));
}

}  // namespace

std::string find_cast_problem(const at::Tensor& values, at::ScalarType dtype, CastContext context) {
  const auto saved = values.scalar_type();
  if (saved == dtype) return "";
  const auto both = [&] {
    return concat("is ", saved, " in the weights but ", dtype, " in the model");
  };
  if (kind_of(saved) > kind_of(dtype)) return both();
  const bool is_whole = kind_of(saved) == 0;
  if ((is_whole && kind_of(dtype) > 0 && (context.is_parameter || saved == at::kChar)) ||
      (context.is_scaled && c10::elementSize(saved) == 1)) {
    return both() + ", and a quantised weight means nothing without its scale";
  }
  const bool widens = !is_whole && c10::elementSize(c10::toRealValueType(dtype)) >
                                       c10::elementSize(c10::toRealValueType(saved));
  if (widens || values.numel() == 0) return "";

  const at::Tensor extremes = finite_extremes(values);
  const at::Tensor exact = is_whole ? extremes.to(at::kLong) : extremes;
  const at::Tensor cast = exact.to(c10::toRealValueType(dtype)).to(at::kDouble);
  for (int64_t i = 0; i < 2; ++i) {
    const auto value = extremes[i].item<double>();
    // Some kinds of float8 stop at their largest value, and none rounds by more than an eighth.
    const double allowed = is_whole ? 0 : std::max(1.0, std::abs(value) / 8);
    if (std::abs(cast[i].item<double>() - value) <= allowed) continue;
    return concat("holds ", value, ", which the model's ", dtype, " cannot hold");
  }
  return "";
}

}  // namespace thaw::detail
