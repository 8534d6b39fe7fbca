#include "weights/plan.h"

#include <cmath>
#include <map>
#include <set>

#include <ATen/ATen.h>
#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include "compat/tensor.h"
#include "core/messages.h"
#include "formats/entries.h"
#include "formats/sparse.h"
#include "weights/names.h"

namespace thaw::detail {
namespace {

/// The model's tensor that one or more names stand for, and the weight that was found for it.
struct Destination {
  std::string source_name;
  TensorCopy copy;
};

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
}

/// Why the copy would fail or lose meaning, as the rest of a sentence. Empty if it is sound.
std::string find_problem(const at::Tensor& target, const at::Tensor& source) {
  if (!source.defined() || source.is_meta()) return "holds no data in the weights";
  if (target.is_meta()) return "has no memory in the model, where it is a meta tensor";
  if (is_sparse(target) && source.layout() != target.layout()) {
    return concat("is ", source.layout(), " in the weights but ", target.layout(), " in the model");
  }
  if (!is_sparse(target) && (!is_dense(source) || !is_dense(target)))
    return "is not a dense tensor";
  // PyTorch before 0.4 saved a scalar as a vector of one.
  const bool old_scalar = target.dim() == 0 && source.dim() == 1 && source.numel() == 1;
  if (source.sizes() != target.sizes() && !old_scalar) {
    return concat("has the shape ", source.sizes(), " in the weights but ", target.sizes(),
                  " in the model");
  }
  if (target.is_inference() && !c10::InferenceMode::is_enabled()) {
    return "was made in inference mode, and can be loaded only there";
  }
  if (is_dense(target) && is_expanded(target)) {
    return "is an expanded tensor in the model, which cannot be written to";
  }
  return "";
}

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

/// Why a weight would not mean the same in `dtype`, as the rest of a sentence. Empty if the cast at
/// most rounds. `is_scaled` says that the weights have a scale beside this one.
std::string find_cast_problem(const at::Tensor& values, at::ScalarType dtype, bool is_parameter,
                              bool is_scaled) {
  const auto saved = values.scalar_type();
  if (saved == dtype) return "";
  const auto both = [&] {
    return concat("is ", saved, " in the weights but ", dtype, " in the model");
  };
  if (kind_of(saved) > kind_of(dtype)) return both();
  const bool is_whole = kind_of(saved) == 0;
  if ((is_whole && kind_of(dtype) > 0 && (is_parameter || saved == at::kChar)) ||
      (is_scaled && c10::elementSize(saved) == 1)) {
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

/// Whether both would leave the same bits in `target`.
bool load_alike(const at::Tensor& target, const at::Tensor& first, const at::Tensor& second) {
  if (ViewIdentity(first) == ViewIdentity(second) || target.numel() == 0) return true;
  const auto bits = [&](const at::Tensor& source) {
    const at::Tensor value = source.to_dense().to(at::kCPU, target.scalar_type());
    return value.resolve_conj()
        .resolve_neg()
        .contiguous()
        .as_strided({value.numel()}, {1})
        .view(at::kByte);
  };
  return bits(first).equal(bits(second));
}

/// The tensor that holds the values.
at::Tensor dense_part(const at::Tensor& tensor) {
  return is_sparse(tensor) ? parts_of(tensor).tensors.back() : tensor;
}

/// Weights taken from the model itself, say with two layers swapped, must not be overwritten before
/// they are read.
void detach_from_targets(LoadPlan& plan) {
  auto& copies = plan.copies;
  const auto is_own = [](const TensorCopy& copy) {
    return ViewIdentity(dense_part(copy.source)) == ViewIdentity(dense_part(copy.target));
  };
  plan.is_self_copy =
      std::erase_if(copies, is_own) > 0 && std::ranges::all_of(copies, [](const auto& copy) {
        return dense_part(copy.target).numel() == 0 && dense_part(copy.source).numel() == 0;
      });
  std::set<const void*> written;
  for (const auto& copy : copies) written.insert(dense_part(copy.target).storage().data());
  for (auto& copy : copies) {
    if (written.contains(dense_part(copy.source).storage().data()))
      copy.source = copy.source.clone();
  }
}

}  // namespace

bool is_writable(const at::Tensor& target) { return find_problem(target, target).empty(); }

LoadPlan plan_load(const StateDict& targets, const StateDict& parameters, const StateDict& weights,
                   const StateDict& given, const LoadOptions& options) {
  const auto is_excluded = [&](const std::string& name) {
    return options.exclude && options.exclude->covers(name);
  };
  const auto may_be_absent = [&](const std::string& name) {
    return is_excluded(name) || (options.adapt_names && is_optional_buffer(name));
  };
  std::set<ViewIdentity> given_views;
  for (const auto& [_, tensor] : given) {
    if (tensor.defined()) given_views.emplace(tensor);
  }

  LoadPlan plan;
  std::map<ViewIdentity, Destination> destinations;
  std::set<std::string_view> kept;
  std::set<std::string_view> mismatched;
  for (const auto& [name, target] : targets) {
    const at::Tensor* source = weights.find(name);
    if (source == nullptr || is_excluded(name)) continue;
    const ViewIdentity view(target);
    if (source->defined() && ViewIdentity(*source) == view && !given_views.contains(view)) {
      kept.insert(name);
      continue;
    }
    std::string problem = find_problem(target, *source);
    if (problem.empty()) {
      const bool is_scaled =
          weights.contains(name + "_scale") || weights.contains(name + "_scale_inv");
      problem = find_cast_problem(dense_part(*source), target.scalar_type(),
                                  parameters.contains(name), is_scaled);
    }
    if (problem.empty()) {
      const at::Tensor value = target.dim() == 0 ? source->squeeze() : *source;
      const auto& first =
          destinations.try_emplace(view, Destination{name, {target, value}}).first->second;
      if (!load_alike(target, first.copy.source, value)) {
        problem =
            "is tied to " + quote(first.source_name) + " in the model, but their weights differ";
      }
    }
    if (!problem.empty()) {
      mismatched.insert(name);
      plan.problems.push_back(quote(name) + " " + problem);
    }
  }

  LoadReport& report = plan.report;
  for (const auto& [name, target] : targets) {
    const auto found = destinations.find(ViewIdentity(target));
    if (mismatched.contains(name)) {
      report.mismatched.push_back(name);
    } else if (found != destinations.end()) {
      report.loaded.push_back(name);
      if (found->second.source_name == name) plan.copies.push_back(found->second.copy);
    } else {
      (kept.contains(name) || may_be_absent(name) ? report.skipped : report.missing)
          .push_back(name);
    }
  }
  for (const auto& [name, _] : given) {
    if (!targets.contains(name) && is_excluded(name)) report.skipped.push_back(name);
  }
  for (const auto& [name, _] : weights) {
    if (targets.contains(name) || is_excluded(name)) continue;
    (may_be_absent(name) ? report.skipped : report.unexpected).push_back(name);
  }
  detach_from_targets(plan);
  return plan;
}

}  // namespace thaw::detail
