// A linear layer and its cross-entropy, forward and backward in float32: the worker of
// linear_cross_entropy.py.
#include <fstream>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <thaw/softmax/cross_entropy.h>

#include "support/worker.h"

using namespace thaw::bench;

namespace {

/// A line of Linux's /proc/self/status, such as "VmRSS:", in bytes.
int64_t memory_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) {
  }
  int64_t kibibytes = 0;
  if (!(status >> kibibytes)) throw std::runtime_error("cannot read " + field);
  return kibibytes * 1024;
}

/// How far the resident memory rises during `work`.
int64_t peak_bytes_of(const Work& work) {
  std::ofstream("/proc/self/clear_refs") << "5";  // resets the peak
  const int64_t before = memory_status("VmRSS:");
  work();
  return memory_status("VmHWM:") - before;
}

struct Layer {
  Layer() = default;
  explicit Layer(const Json& problem)
      : x(at::randn({problem["rows"], problem["width"]}).requires_grad_()),
        weight(at::randn({problem["classes"], problem["width"]}).mul_(0.02).requires_grad_()),
        bias(at::zeros({weight.size(0)}).requires_grad_()),
        labels(at::randint(weight.size(0), {x.size(0)}, at::kLong)),
        temperature(problem["temperature"]) {}

  void by_thaw() const {
    backward(thaw::linear_cross_entropy(x, weight, bias, labels, {.temperature = temperature}));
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

  void backward(const at::Tensor& loss) const { torch::autograd::grad({loss}, {x, weight, bias}); }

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
