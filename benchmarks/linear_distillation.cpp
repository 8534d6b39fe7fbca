// Two linear heads and the distillation loss between them, forward and backward in float32.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <thaw/softmax/cross_entropy.h>

#include "support/memory.h"

using namespace thaw::bench;

namespace {

constexpr int64_t rows = 2048, width = 384, classes = 30522;
constexpr double temperature = 2;

thaw::LinearLogits random_head(bool trains) {
  return {at::randn({rows, width}).requires_grad_(trains),
          at::randn({classes, width}).mul_(0.05).requires_grad_(trains),
          at::zeros({classes}).requires_grad_(trains)};
}

at::Tensor logits(const thaw::LinearLogits& head) {
  return at::linear(head.x, head.weight, head.bias);
}

}  // namespace

int main() {
  at::manual_seed(0);
  const thaw::LinearLogits student = random_head(true), teacher = random_head(false);
  const auto backward = [&](const at::Tensor& loss) {
    torch::autograd::grad({loss}, {student.x, student.weight, student.bias});
  };
  const Work fused = [&] {
    backward(thaw::linear_distillation_loss(student, teacher, {.temperature = temperature}));
  };
  const Work by_libtorch = [&] {
    const auto softened = [](const auto& head) {
      return (logits(head) / temperature).log_softmax(1);
    };
    backward(
        at::kl_div(softened(student), softened(teacher), at::Reduction::Sum, /*log_target=*/true) *
        (temperature * temperature / rows));
  };
  const Work whole = [&] {
    backward(
        thaw::distillation_loss(logits(student), logits(teacher), {.temperature = temperature}));
  };

  // The fused form is first, so that it can reuse no memory that another has freed.
  const std::vector<Work> ways{fused, by_libtorch, whole};
  const Row names{"thaw::linear_distillation_loss", "libtorch: linear, log_softmax, kl_div",
                  "linear, thaw::distillation_loss"};
  const int64_t gradient_bytes = 4 * (rows * width + classes * width + classes);
  std::vector<int64_t> bytes;
  bytes.reserve(ways.size());
  for (const Work& way : ways) bytes.push_back(peak_bytes_of(way) - gradient_bytes);
  const auto times = alternate(ways, /*rounds=*/3);
  std::vector<Row> table{
      {"2048 x 384 x 30522", "Time", "Over the fused", "Peak memory beyond inputs and gradients"}};
  for (size_t i = 0; i < ways.size(); ++i) {
    table.push_back({names[i], milliseconds(times[i]), ratio(times[i] / times[0]),
                     std::to_string(bytes[i] / 1'000'000) + " MB"});
  }
  print_table(table);
}
