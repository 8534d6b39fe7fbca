#include "adapt/update.h"

#include <cmath>
#include <utility>

#include <ATen/ATen.h>

#include <thaw/ops/elementwise.h>
#include <thaw/ops/linear.h>

#include "adapt/editing.h"
#include "compat/adapter_scale.h"
#include "compat/autocast.h"
#include "compat/tensor_note.h"
#include "core/messages.h"

namespace thaw::detail::lora {
namespace {

constexpr int64_t highest_rank = 65'536;

bool is_turned(const Layer& layer) {
  return layer.use == WeightUse::transposed || layer.use == WeightUse::embedding;
}

void check_layer(std::string_view caller, const Layer& layer, const Settings& settings) {
  if (settings.rank % layer.groups != 0) {
    fail(caller, quote(layer.path), " is a convolution in ", layer.groups,
         " groups, so its rank must be a multiple of that, not ", settings.rank, ".");
  }
  if (settings.dora && (layer.is_attention || layer.groups > 1)) {
    fail(caller, "DoRA is not defined for ", quote(layer.path), ", which is ",
         layer.is_attention ? "a MultiheadAttention." : "a convolution in groups.");
  }
}

}  // namespace

void check_settings(std::string_view caller, const Settings& settings, std::string_view subject) {
  if (settings.rank < 1 || settings.rank > highest_rank) {
    fail(caller, "the rank of ", subject, " is ", settings.rank, ", but must be from 1 to ",
         with_commas(highest_rank), ".");
  }
  if (!std::isfinite(settings.alpha) || settings.alpha <= 0) {
    fail(caller, "the alpha of ", subject, " is ", settings.alpha, ", but must be above 0.");
  }
  if (std::isnan(settings.dropout) || settings.dropout < 0 || settings.dropout >= 1) {
    fail(caller, "the dropout of ", subject, " is ", settings.dropout,
         ", but must be from 0 to below 1.");
  }
}

Update::Update(std::string_view caller, Layer adapted, const Settings& chosen)
    : layer(std::move(adapted)), settings(chosen) {
  check_settings(caller, settings, quote(layer.path));
  check_layer(caller, layer, settings);
  const at::Tensor& weight = layer.weight;
  const int64_t out = weight.size(is_turned(layer) ? 1 : 0);
  const int64_t in = weight.size(is_turned(layer) ? 0 : 1) * layer.groups;
  at::DimVector a{settings.rank, in}, b{out, settings.rank / layer.groups}, magnitude{out};
  if (layer.use == WeightUse::convolution) magnitude = {1, out};
  for (const int64_t size : weight.sizes().slice(2)) {
    a.push_back(size);
    b.push_back(1);
    magnitude.push_back(1);
  }

  const c10::InferenceMode trainable(false);
  const auto add = [&](const char* name, at::IntArrayRef shape) {
    const auto dtype = c10::promoteTypes(weight.scalar_type(), at::kFloat);
    const at::Tensor tensor = at::empty(shape, weight.options().dtype(dtype)).requires_grad_();
    note_adapter_parameter(tensor);
    parameters_.insert(name, tensor);
    return tensor;
  };
  a_ = add("lora_A", a);
  b_ = add("lora_B", b);
  set_note(b_, AdapterScale{scale()});
  if (settings.dora) magnitude_ = add("lora_magnitude_vector", magnitude);
}

void Update::initialize() {
  const EditingScope editing(a_);
  // Drawn on the CPU, so that a seed gives the same adapter on any device.
  const auto on_cpu = at::dtype(a_.scalar_type());
  if (layer.use == WeightUse::embedding) {
    a_.zero_();
    b_.copy_(at::randn(b_.sizes(), on_cpu));
  } else {
    const double bound = 1 / std::sqrt(static_cast<double>(a_[0].numel()));
    a_.copy_(at::empty(a_.sizes(), on_cpu).uniform_(-bound, bound));
    b_.zero_();
  }
  if (settings.dora) magnitude_.copy_(updated_matrix().norm(2, 1).view_as(magnitude_));
}

std::string Update::peft_name(const std::string& name) const {
  if (name == "lora_magnitude_vector") return name;
  return layer.use == WeightUse::embedding ? "lora_embedding_" + name.substr(name.size() - 1)
                                           : name + ".weight";
}

double Update::scale() const {
  const auto rank = static_cast<double>(settings.rank);
  return settings.alpha / (settings.rank_stabilized ? std::sqrt(rank) : rank);
}

at::Tensor Update::base_matrix() const {
  const at::Tensor values = layer.weight.detach();
  return is_turned(layer) ? values.t() : values.flatten(1);
}

at::Tensor Update::updated_matrix() const {
  const at::NoGradGuard no_gradients;
  const NoAutocastScope full_precision;
  const auto dtype = c10::promoteTypes(a_.scalar_type(), at::kFloat);
  return at::addmm(base_matrix().to(dtype), b_.flatten(1).to(dtype), a_.flatten(1).to(dtype),
                   /*beta=*/1, scale());
}

at::Tensor Update::row_factors() const {
  // A row of zeros, as in a new or a pruned layer, would give 0 / 0.
  const at::Tensor lengths = updated_matrix().norm(2, 1);
  const at::Tensor is_empty = lengths == 0;
  return (magnitude_.flatten() + is_empty) / (lengths + is_empty);
}

std::optional<int64_t> Update::first_row_of(const at::Tensor& view) const {
  const at::Tensor& weight = layer.weight;
  if (layer.use == WeightUse::linear && view.is_same(weight)) return 0;
  if ((layer.use != WeightUse::linear && layer.use != WeightUse::transposed) || view.dim() != 2)
    return std::nullopt;
  const int64_t rows = is_turned(layer) ? 1 : 0, columns = 1 - rows;
  const int64_t offset = view.storage_offset() - weight.storage_offset();
  if (view.size(1) != weight.size(columns) || view.stride(0) != weight.stride(rows) ||
      view.stride(1) != weight.stride(columns) || offset % weight.stride(rows) != 0) {
    return std::nullopt;
  }
  return offset / weight.stride(rows);
}

at::Tensor Update::combine(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           Product base, c10::function_ref<at::Tensor(const at::Tensor&)> low_rank,
                           c10::function_ref<at::Tensor(const at::Tensor&)> as_outputs,
                           int64_t first_row) const {
  has_run.store(true, std::memory_order_relaxed);
  const at::Tensor y = base(x, weight, settings.dora ? at::Tensor() : bias);
  const ModuleRef* module = layer.module.get();
  const bool drops = settings.dropout > 0 && module != nullptr && module->is_training();
  const at::Tensor kept = drops ? ops::dropout(x, settings.dropout) : x;
  const at::Tensor update = low_rank(kept.to(a_.scalar_type()));
  if (!settings.dora) return at::add(y, update, scale()).to(y.scalar_type());

  // Dropout reaches all that the adapter adds, and so also what g adds of the base.
  const at::Tensor g = as_outputs(row_factors().narrow(0, first_row, weight.size(0)));
  const at::Tensor sum =
      at::add(y + (g - 1) * (drops ? base(kept, weight, {}) : y), g * update, scale());
  return (bias.defined() ? sum + as_outputs(bias) : sum).to(y.scalar_type());
}

at::Tensor Update::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                          int64_t first_row, Product base) const {
  const auto low_rank = [&](const at::Tensor& input) {
    const bool is_whole = weight.size(0) == b_.size(0);
    return ops::linear(ops::linear(input, a_),
                       is_whole ? b_ : b_.narrow(0, first_row, weight.size(0)));
  };
  return combine(x, weight, bias, base, low_rank, std::identity(), first_row);
}

at::Tensor Update::convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            Product base, Product ungrouped) const {
  const int64_t dims = weight.dim() - 2;
  const auto low_rank = [&](const at::Tensor& input) {
    const at::Tensor narrow = ungrouped(input, a_, {});
    const at::DimVector ones(dims, 1), zeros(dims, 0);
    const auto widen = [&](const at::Tensor& batch) {
      const at::Tensor b = b_.to(batch.scalar_type());  // The CPU's autocast leaves this one alone.
      return at::convolution(batch, b, {}, ones, zeros, ones, false, zeros, layer.groups);
    };
    return narrow.dim() == weight.dim() ? widen(narrow) : widen(narrow.unsqueeze(0)).squeeze(0);
  };
  const auto as_channels = [&](const at::Tensor& vector) {
    at::DimVector shape(dims + 1, 1);
    shape[0] = -1;
    return vector.view(shape);
  };
  return combine(x, weight, bias, base, low_rank, as_channels, 0);
}

at::Tensor Update::look_up(const at::Tensor& table,
                           c10::function_ref<at::Tensor(const at::Tensor& table)> base) const {
  has_run.store(true, std::memory_order_relaxed);
  const at::Tensor rows = base(table);
  const at::Tensor sum = at::add(rows, ops::linear(base(a_.t()), b_), scale());
  return (settings.dora ? sum * row_factors() : sum).to(rows.scalar_type());
}

at::Tensor Update::merged() const {
  const at::NoGradGuard no_gradients;
  at::Tensor matrix = updated_matrix();
  if (settings.dora) matrix.mul_(row_factors().unsqueeze(1));
  return (is_turned(layer) ? matrix.t() : matrix.reshape(layer.weight.sizes()))
      .to(layer.weight.scalar_type());
}

}  // namespace thaw::detail::lora
