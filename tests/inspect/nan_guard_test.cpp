#include <thaw/inspect/nan_guard.h>

#include "support/testing.h"

namespace {

using Glue = std::function<torch::Tensor(torch::Tensor)>;

/// Stock modules only. `glue` is code between modules, which no hook sees.
struct Chain : torch::nn::Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear(2, 3));
  Glue step = [](torch::Tensor x) { return x; };
  torch::nn::Sequential middle = register_module(
      "middle", torch::nn::Sequential(
                    torch::nn::Functional(Glue([this](torch::Tensor x) { return step(x); })),
                    torch::nn::ReLU()));
  Glue glue = [](torch::Tensor x) { return x; };
  torch::nn::Linear last = register_module("last", torch::nn::Linear(3, 1));
  torch::nn::Tanh unreachable = register_module("unreachable", torch::nn::Tanh());

  torch::Tensor forward() { return last(glue(middle->forward(first(torch::ones({4, 2}))))).sum(); }
};

}  // namespace

TEST_CASE("the guard names the first module with a NaN, and logs it once") {
  const thaw::testing::LogCapture log;
  Chain model;
  thaw::NanGuard guard(model);
  model.forward();
  CHECK_NOTHROW(guard.check());

  model.step = [](torch::Tensor x) { return x * torch::tensor({1.0F, NAN, INFINITY}); };
  model.forward();
  model.forward();
  CHECK_THROWS_WITH(guard.check(),
                    "thaw::NanGuard: the output of \"middle.0\" (Functional) has 4 NaN and 4 "
                    "infinite of 12 values. Its inputs and weights show no fault.");
  CHECK(guard.fault()->module == "middle.0");
  CHECK(log.lines.size() == 1);
  guard.reset();
  CHECK_FALSE(guard.fault());
}

TEST_CASE("the guard tells a spoilt weight from a spoilt input") {
  const thaw::testing::LogCapture log;
  Chain model;
  thaw::NanGuard guard(model);
  model.glue = [](torch::Tensor x) { return x * NAN; };
  model.forward();
  CHECK(guard.fault()->module == "last");
  CHECK_FAILS(guard.check(), "Its input 0 already had 12 NaN of 12 values");
  CHECK_FAILS(guard.check(), R"(The last finite output was that of "middle".)");

  guard.reset();
  model.first->bias.detach()[1] = INFINITY;
  model.forward();
  CHECK_FAILS(guard.check(), R"("first" (Linear) has 4 infinite of 12 values. Its "bias" has 1)");
}

TEST_CASE("the guard can let masks and chosen modules be") {
  const thaw::testing::LogCapture log;
  Chain model;
  model.step = [](torch::Tensor x) { return x - INFINITY; };
  const thaw::NanGuard strict(model);
  const thaw::NanGuard lenient(model, {.allow_negative_infinity = true});
  const thaw::NanGuard partial(model, {.modules = "**, !middle.0"});
  model.forward();
  CHECK(strict.fault());
  CHECK_FALSE(lenient.fault());
  CHECK_FALSE(partial.fault());
  CHECK_FAILS(thaw::NanGuard(model, {.modules = "unreachable"}), "hooks reach none");
  CHECK_FAILS(thaw::NanGuard(model, {.modules = "frist"}), "no module matches");
}

TEST_CASE("finite values whose sum overflows are no fault") {
  torch::nn::Sequential model(torch::nn::Identity{});
  const thaw::NanGuard guard(model);
  model->forward(torch::full({100}, 60000, torch::kFloat16));
  model->forward(torch::arange(3));
  model->forward(torch::ones({3}).to(torch::kFloat8_e4m3fn));
  CHECK_FALSE(guard.fault());
}

TEST_CASE("the guard finds where backward goes wrong, and changes no gradient") {
  const thaw::testing::LogCapture log;
  Chain model;
  const auto expected = torch::autograd::grad({model.forward()}, {model.first->weight})[0];
  auto guard = std::make_optional<thaw::NanGuard>(model, thaw::NanGuardOptions{.gradients = true});
  CHECK_SAME(torch::autograd::grad({model.forward()}, {model.first->weight})[0], expected);
  CHECK_FALSE(guard->fault());

  model.step = [](torch::Tensor x) { return (x * 0).sqrt(); };
  model.forward().backward();
  REQUIRE(guard->fault());
  CHECK(guard->fault()->in_gradient);
  CHECK(guard->fault()->module == "first");
  CHECK_FAILS(guard->check(), R"(between there and the output of "middle.0")");

  guard->reset();
  const auto loss = model.forward();
  guard.reset();
  loss.backward();
  CHECK(log.lines.size() == 1);
}

TEST_CASE("the guard watches TorchScript") {
  const thaw::testing::LogCapture log;
  torch::jit::Module child("Logarithm");
  child.define("def forward(self, x):\n  return x, x.log()\n");
  torch::jit::Module model("Root");
  model.register_module("log", child);
  model.define("def forward(self, x):\n  return self.log.forward(x)[1] + 1\n");
  const thaw::NanGuard guard(model);
  model.forward({torch::tensor({1.0, -1.0})});
  CHECK_FAILS(guard.check(), R"(output 1 of "log" (Logarithm) has 1 NaN of 2 values)");
}

TEST_CASE("the guard sees a backward that runs on a GPU's own thread", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  torch::nn::Sequential model(torch::nn::Linear(2, 2));
  model->to(device);
  const thaw::NanGuard guard(model, {.gradients = true});
  (model->forward(torch::ones({2}, device)) * 0).sqrt().sum().backward();
  CHECK_FAILS(guard.check(), "between there and the loss");
}

TEST_CASE("the guard sees a derivative that spoils only the weights' gradients") {
  const thaw::testing::LogCapture log;
  Chain model;
  const thaw::NanGuard guard(model);
  (model.forward() * 0).sqrt().backward();
  CHECK_FAILS(guard.check(), R"(the gradient of "last.bias" has 1 NaN of 1 values)");
}
