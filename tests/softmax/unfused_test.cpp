// Operands and callers that the fused operations cannot serve.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <thaw/core/autocast.h>
#include <thaw/softmax/head.h>
#include <thaw/softmax/softmax.h>

#include "helpers.h"

namespace unfused_tests {

using namespace thaw::testing;
using torch::Tensor;
using Operation = std::function<Tensor(const Tensor& x, const Tensor& labels)>;

/// Each takes x [rows, 4] and labels [rows].
std::vector<Operation> operations() {
  torch::manual_seed(0);
  thaw::SoftmaxHead head(4, 4, thaw::SoftmaxHeadOptions{.temperature = 2});
  head->weight.set_requires_grad(false).normal_();
  head->bias.set_requires_grad(false).normal_();
  const thaw::CrossEntropyOptions options{
      .temperature = 0.7, .class_weights = torch::rand({4}), .label_smoothing = 0.1};
  return {[](const Tensor& x, const Tensor&) { return thaw::softmax(x, {.temperature = 0.5}); },
          [](const Tensor& x, const Tensor&) { return thaw::log_softmax(x, {.dim = 0}); },
          [](const Tensor& x, const Tensor& y) {
            return thaw::softmax(x, {.mask = y.unsqueeze(1) > 0});
          },
          [=](const Tensor& x, const Tensor& y) { return thaw::cross_entropy(x, y, options); },
          [=](const Tensor& x, const Tensor&) {
            return thaw::cross_entropy(x, x.detach().sin().softmax(1), options);
          },
          [](const Tensor& x, const Tensor& y) {
            return thaw::cross_entropy(x, y, {.reduction = thaw::Reduction::none});
          },
          [](const Tensor& x, const Tensor& y) {
            return thaw::cross_entropy(x, y, {.denominator = 9});
          },
          [](const Tensor& x, const Tensor& y) {
            return thaw::distillation_loss(x, x.sin(), {.temperature = 2, .mask = y >= 0});
          },
          [=](const Tensor& x, const Tensor&) mutable { return head(x); },
          [=](const Tensor& x, const Tensor& y) { return head->loss(x, y, options); }};
}

Tensor gradient_of(const Tensor& y, const Tensor& x) {
  return torch::autograd::grad({y.sin().sum()}, {x})[0];
}

TEST_CASE("a trace holds for other values and other sizes") {
  for (int index = 0; const Operation& operation : operations()) {
    CAPTURE(index++);
    const auto traced = torch::jit::tracer::trace(
        {torch::randn({3, 4}), torch::tensor({0, 1, 2})},
        [&](torch::jit::Stack in) -> torch::jit::Stack {
          return {operation(in[0].toTensor(), in[1].toTensor())};
        },
        [](const torch::autograd::Variable&) { return ""; });
    torch::jit::GraphFunction function("traced", traced.first->graph, nullptr);
    const Tensor x = leaf(torch::randn({5, 4}));
    const Tensor labels = torch::tensor({3, -100, 0, 1, -100});
    const Tensor y = function({x, labels}).toTensor();
    CHECK_CLOSE(y, operation(x, labels), 1e-5);
    CHECK_CLOSE(gradient_of(y, x), gradient_of(operation(x, labels), x), 1e-5);
  }
}

TEST_CASE("lazily negated operands, and gradients without memory, give the plain result") {
  const Tensor labels = torch::tensor({3, -100, 0});
  for (int index = 0; const Operation& operation : operations()) {
    CAPTURE(index++);
    const Tensor x = leaf(torch::randn({3, 4}));
    CHECK_CLOSE(operation(at::_neg_view(x), labels), operation(-x, labels), 1e-5);
    CHECK_SAME(torch::autograd::grad({operation(x, labels).sgn().sum()}, {x})[0],
               torch::zeros({3, 4}));
    const Tensor y = operation(x, labels);
    const Tensor direction = torch::randn_like(y);
    CHECK_CLOSE(torch::autograd::grad({y}, {x}, {at::_neg_view(direction)}, true)[0],
                torch::autograd::grad({y}, {x}, {-direction})[0], 1e-5);
  }
}

TEST_CASE("forward-mode gradients pass through") {
  const Tensor x = torch::randn({3, 4});
  const Tensor direction = torch::randn({3, 4});
  const auto level = torch::autograd::forward_ad::enter_dual_level();
  const Tensor dual = at::_make_dual(x, direction, static_cast<int64_t>(level));
  const Tensor ours = thaw::softmax(dual, {.temperature = 2})._fw_grad(level).clone();
  const Tensor stock = (dual / 2).softmax(1)._fw_grad(level).clone();
  torch::autograd::forward_ad::exit_dual_level(level);
  CHECK_CLOSE(ours, stock, 1e-6);
}

TEST_CASE("one autocast scope may span optimizer steps") {
  torch::nn::Linear layer(4, 4);
  const Tensor x = torch::randn({2, 4});
  const thaw::AutocastScope autocast(torch::kCPU);
  layer(x);
  layer->weight.data().mul_(8);
  CHECK_CLOSE(layer(x), torch::linear(x, layer->weight.detach(), layer->bias.detach()), 2e-2);
}

}  // namespace unfused_tests
