#include "meter.h"

#include <cmath>
#include <stdexcept>

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <thaw/core/device.h>

namespace finetune {

Meter::Meter(History& history, const Recipe& recipe, std::optional<int64_t> checkpoint_every,
             const thaw::Ranks& ranks)
    : history_(history),
      recipe_(recipe),
      checkpoint_every_(checkpoint_every.value_or(0)),
      ranks_(ranks),
      progress_(recipe.steps) {}

bool Meter::end_step(const at::Tensor& loss, int64_t weight, const at::Tensor& gradient_norm) {
  const auto floats = at::device(thaw::current_device()).dtype(at::kFloat);
  values_.push_back(loss.defined() ? loss.detach().to(floats) : at::zeros({}, floats));
  values_.push_back(gradient_norm.to(floats));
  weights_.push_back(weight);

  const int64_t done = history_.steps() + std::ssize(weights_);
  const auto divides = [&](int64_t steps) { return steps > 0 && done % steps == 0; };
  const bool is_due = !has_read_ || done == recipe_.steps || divides(steps_between_reads) ||
                      divides(recipe_.steps_per_epoch) || divides(checkpoint_every_);
  if (is_due) read();
  const std::chrono::duration<double> elapsed = Clock::now() - start_;
  history_.train_seconds += elapsed.count();
  progress_.update(done, history_.losses, elapsed.count());
  return is_due;
}

void Meter::read() {
  if (weights_.empty()) return;
  const at::Tensor values = at::stack(values_).cpu().view({-1, 2});
  const auto steps = values.accessor<float, 2>();
  for (int64_t i = 0; i < steps.size(0); ++i) {
    if (!std::isfinite(steps[i][1])) {
      throw std::runtime_error("training diverged at step " + std::to_string(history_.steps()) +
                               "; try a lower --learning-rate");
    }
    const double loss = ranks_.mean(steps[i][0], static_cast<double>(weights_[i]));
    history_.losses.push_back(static_cast<float>(loss));
  }
  values_.clear();
  weights_.clear();
  has_read_ = true;
}

}  // namespace finetune
