// softmax(x / T), forward and backward in float32, beside libtorch's.
#include <cmath>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <thaw/softmax/softmax.h>

#include "support/timing.h"

using namespace thaw::bench;

int main() {
  constexpr double temperature = 0.7;
  const std::vector<std::pair<int64_t, int64_t>> shapes{
      {16384, 77}, {1024, 1000}, {512, 30522}, {64, 250002}};

  at::manual_seed(0);
  std::vector<Row> table{{"Shape", "libtorch", "thaw", "Speed-up", "Floor", "thaw / floor"}};
  double product = 1;
  for (const auto& [rows, classes] : shapes) {
    const at::Tensor x = at::randn({rows, classes}).requires_grad_();
    const at::Tensor dy = at::randn({rows, classes});
    const auto backward = [&](const at::Tensor& y) { torch::autograd::grad({y}, {x}, {dy}); };

    // The floor reads and writes as much, in memory that is already mapped.
    at::Tensor y = at::zeros_like(dy);
    at::Tensor dx = at::zeros_like(dy);
    const auto times = alternate({[&] { backward(at::softmax(x / temperature, -1)); },
                                  [&] { backward(thaw::softmax(x, {.temperature = temperature})); },
                                  [&] { at::mul_out(dx, y.copy_(x.detach()), dy); }},
                                 x.numel() > 4'000'000 ? 9 : 101);
    product *= times[0] / times[1];
    table.push_back({std::to_string(rows) + " x " + std::to_string(classes), milliseconds(times[0]),
                     milliseconds(times[1]), ratio(times[0] / times[1]), milliseconds(times[2]),
                     ratio(times[1] / times[2])});
  }
  table.push_back(
      {"geometric mean", "", "", ratio(std::pow(product, 1 / static_cast<double>(shapes.size())))});
  print_table(table);
}
