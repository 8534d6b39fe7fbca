#include <algorithm>

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>

#include <thaw/softmax/categorical.h>
#include <thaw/softmax/softmax.h>

#include "compat/host.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/draw.h"

namespace thaw {

using detail::fail;
using detail::row_shape;

Categorical::Categorical(const at::Tensor& logits, const CategoricalOptions& options) {
  constexpr std::string_view caller = "Categorical";
  const at::Tensor masked = detail::masked_logits(caller, logits, options.mask);
  detail::checked_temperature(caller, options.temperature, logits.device());
  log_probabilities_ = log_softmax(masked, {.temperature = options.temperature});
}

at::Tensor Categorical::sample(const RandomSource& random) const {
  return sample(at::IntArrayRef(), random);
}

at::Tensor Categorical::sample(at::IntArrayRef shape, const RandomSource& random) const {
  constexpr std::string_view caller = "Categorical::sample";
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(caller, "the shape is ", shape, ". No size may be negative.");
  }
  detail::check_choice(caller, log_probabilities_);
  return detail::draw(log_probabilities_.detach().exp(), shape, random);
}

at::Tensor Categorical::mode() const {
  detail::check_choice("Categorical::mode", log_probabilities_);
  return log_probabilities_.argmax(-1);
}

at::Tensor Categorical::log_prob(const at::Tensor& classes) const {
  constexpr std::string_view caller = "Categorical::log_prob";
  if (!classes.defined() || !at::isIntegralType(classes.scalar_type(), /*includeBool=*/true)) {
    fail(caller, "the classes must be a tensor of integers.");
  }
  const at::IntArrayRef rows = row_shape(log_probabilities_);
  if (classes.dim() > 0 && !at::is_expandable_to(rows, classes.sizes())) {
    fail(caller, "the classes have shape ", classes.sizes(),
         ", which must be or end in that of the rows, ", rows, ".");
  }
  const int64_t count = log_probabilities_.size(-1);
  at::Tensor index = detail::to_device_as(classes, log_probabilities_.device(), at::kLong);
  if (const at::Tensor known = detail::known_on_host(index); known.defined()) {
    const at::Tensor values = known.contiguous();
    for (const int64_t value : std::span(values.data_ptr<int64_t>(), values.numel())) {
      if (value >= 0 && value < count) continue;
      fail(caller, "there is no class ", value, ". They are from 0 to ", count - 1, ".");
    }
  } else {
    detail::check_on_device((index >= 0) & (index < count),
                            detail::concat(caller, ": a class is not from 0 to ", count - 1, "."));
  }

  if (index.dim() == 0) index = index.expand(rows);
  if (index.sizes() == rows) return log_probabilities_.gather(-1, index.unsqueeze(-1)).squeeze(-1);
  // Gathering from expanded rows would make backward as large as all the classes of every draw.
  const at::Tensor starts = at::arange(c10::multiply_integers(rows), index.options()) * count;
  return log_probabilities_.reshape(-1).index({starts.view(rows) + index});
}

// Terms whose probability is 0 are cut out before the product. Otherwise its backward would
// multiply that 0 by a logarithm that is infinite, or overflows.
at::Tensor Categorical::entropy() const {
  const at::Tensor p = probabilities();
  return (p * log_probabilities_.neg().masked_fill(p == 0, 0)).sum(-1);
}

at::Tensor Categorical::kl_divergence(const Categorical& other) const {
  constexpr std::string_view caller = "Categorical::kl_divergence";
  const at::Tensor &log_p = log_probabilities_, &log_q = other.log_probabilities_;
  if (log_p.size(-1) != log_q.size(-1) || !(at::is_expandable_to(log_p.sizes(), log_q.sizes()) ||
                                            at::is_expandable_to(log_q.sizes(), log_p.sizes()))) {
    fail(caller, "the logits have shapes ", log_p.sizes(), " and ", log_q.sizes(),
         ". They must have the same classes, and the rows of one must broadcast to the other's.");
  }
  if (log_p.device() != log_q.device()) {
    fail(caller, "one distribution is on ", log_p.device(), " and the other on ", log_q.device(),
         ".");
  }
  const at::Tensor p = probabilities();
  const at::Tensor ruled_out = log_q.isneginf();
  const at::Tensor ratios = (log_p - log_q).masked_fill((p == 0) | ruled_out, 0);
  return (p * ratios).sum(-1).masked_fill(((p > 0) & ruled_out).any(-1), -detail::minus_infinity);
}

at::Tensor Categorical::probabilities() const { return log_probabilities_.exp(); }

}  // namespace thaw
