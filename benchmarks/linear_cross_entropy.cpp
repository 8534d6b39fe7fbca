// A linear layer and its cross-entropy, forward and backward in float32: the worker of
// linear_cross_entropy.py.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <thaw/softmax/cross_entropy.h>

#include "support/memory.h"
#include "support/worker.h"

using namespace thaw::bench;

namespace {

struct Layer {
  Layer() = default;
  explicit Layer(const Json& problem)
      : x(at::randn({problem["rows"], problem["width"]}).requires_grad_()),
        weight(at::randn({problem["classes"], problem["width"]}).mul_(0.02).requires_grad_()),
        bias(at::zeros({weight.size(0)}).requires_grad_()),
        labels(at::randint(weight.size(0), {x.size(0)}, at::kLong)),
        temperature(problem["temperature"]) {
    labels.masked_fill_(at::rand(labels.sizes()) < problem["ignored"].get<double>(), -100);
    if (problem["frozen"]) {
      weight.requires_grad_(false);
      bias.requires_grad_(false);
    }
  }

  void by_thaw() const {
    backward(thaw::linear_cross_entropy(x, weight, bias, labels, {.temperature = temperature}));
  }

  /// As on an Intel processor that has no AMX.
  void by_thaw_on_blas() const {
    at::globalContext().setUserEnabledMkldnn(false);
    by_thaw();
    at::globalContext().setUserEnabledMkldnn(true);
  }

  void by_libtorch() const {
    backward(at::cross_entropy_loss(at::linear(x, weight, bias) / temperature, labels));
  }

  /// The three products, whole, into memory that is already mapped.
  void products_only() {
    const at::NoGradGuard no_grad;
    if (outputs.empty()) {
      outputs = {at::zeros({x.size(0), weight.size(0)}), at::zeros_like(x), at::zeros_like(weight)};
    }
    at::mm_out(outputs[0], x, weight.t());
    at::mm_out(outputs[1], outputs[0], weight);
    at::mm_out(outputs[2], outputs[0].t(), x);
  }

  void backward(const at::Tensor& loss) const {
    torch::autograd::grad({loss},
                          weight.requires_grad() ? std::vector{x, weight, bias} : std::vector{x});
  }

  int64_t gradient_bytes() const { return 4 * (x.numel() + weight.numel() + bias.numel()); }

  at::Tensor x, weight, bias, labels;
  double temperature = 1;
  std::vector<at::Tensor> outputs;
};

}  // namespace

int main() {
  at::manual_seed(0);
  Layer layer;
  const std::map<std::string, Work> ways{{"thaw", [&] { layer.by_thaw(); }},
                                         {"blas", [&] { layer.by_thaw_on_blas(); }},
                                         {"libtorch", [&] { layer.by_libtorch(); }},
                                         {"products", [&] { layer.products_only(); }}};
  serve({{"set_up",
          [&](const Json& problem) {
            layer = Layer(problem);
            return Json();
          }},
         {"run",
          [&](const Json& arguments) {
            ways.at(arguments["way"])();
            return Json();
          }},
         {"extra_bytes", [&](const Json& arguments) {
            return Json(peak_bytes_of(ways.at(arguments["way"])) - layer.gradient_bytes());
          }}});
}
