// What stays frozen, and what comes back, when the model is used in ways that a rule did not name.
#include <thaw/freeze/freezer.h>
#include <thaw/train/parameter_groups.h>

#include "freeze/models.h"

namespace holding_tests {

using freeze_tests::Names;
using freeze_tests::Net;
using thaw::FreezeSchedule;
using torch::Tensor;

TEST_CASE("a scope gives back the gradients that it found") {
  torch::nn::Linear critic(3, 1);
  const Tensor x = torch::randn({2, 3}, torch::requires_grad());
  for (int pass = 0; pass < 3; ++pass) {
    critic(x).sum().backward();
    const auto frozen = thaw::freeze(critic);
    CHECK_FALSE(critic->bias.grad().defined());
    critic(x).sum().backward();
  }
  CHECK_SAME(critic->bias.grad(), torch::full({1}, 6));
}

TEST_CASE("eval() inside a scope over the whole model lasts") {
  Net net;
  const bool evaluates = GENERATE(true, false);
  {
    const auto frozen = thaw::freeze(net);
    const auto inner = thaw::freeze(net, "blocks");
    if (evaluates) net.eval();
  }
  for (const auto& [name, module] : thaw::named_modules(net)) {
    CAPTURE(name);
    CHECK(module.is_training() != evaluates);
  }
}

TEST_CASE("eval() lasts also where every layer has a use for its mode") {
  torch::nn::Sequential model(torch::nn::BatchNorm1d(2), torch::nn::Dropout());
  {
    const auto frozen = thaw::freeze(model);
    CHECK_FALSE(model[0]->is_training());
    model->eval();
  }
  CHECK_FALSE(model[1]->is_training());
}

TEST_CASE("a root on the stack loses its own dropout, and may be destroyed first") {
  std::optional<thaw::Freezer> frozen;
  {
    freeze_tests::BlockImpl block;
    const Tensor x = torch::randn({8, 4});
    {
      const auto scope = thaw::freeze(block);
      CHECK_SAME(block.forward(x), block.forward(x));
    }
    CHECK(block.is_training());
    frozen = thaw::freeze(block);
  }
  CHECK_FALSE(frozen->apply(1));
}

TEST_CASE("a module that was traced in training mode is refused") {
  const bool is_norm = GENERATE(true, false);
  const auto traced = [&](const std::string& training) {
    torch::jit::Module module("Traced");
    module.register_parameter("weight", torch::ones({2}, torch::requires_grad()), false);
    module.register_buffer("mean", torch::zeros({2}));
    module.define("def forward(self, x):\n  return " +
                  (is_norm ? "torch.batch_norm(x, self.weight, None, self.mean, self.mean, " +
                                 training + ", 0.1, 1e-5, False)\n"
                           : "torch.dropout(x * self.weight, 0.5, " + training + ")\n"));
    return module;
  };
  CHECK_FAILS(thaw::freeze(traced("True")), "was traced in training mode");
  CHECK_NOTHROW(thaw::freeze(traced("False")));
  CHECK_NOTHROW(
      thaw::freeze(traced("True"), "*", {.keep_dropout = !is_norm, .update_statistics = is_norm}));
}

TEST_CASE("a layer that is replaced under a rule is refused, and one outside all rules is not") {
  const thaw::testing::LogCapture quiet;
  Net net;
  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"stem", 5}}));
  freezer.apply(0);
  net.head = net.replace_module("head", torch::nn::Linear(4, 3));
  CHECK_NOTHROW(freezer.apply(1));
  net.stem = net.replace_module("stem", torch::nn::Linear(3, 4));
  CHECK_FAILS(freezer.apply(2), R"("stem" was added or replaced)");
}

TEST_CASE("the clone of a frozen RNN has its dropout") {
  torch::nn::LSTM lstm(torch::nn::LSTMOptions(3, 4).num_layers(2).dropout(0.5));
  const auto frozen = thaw::freeze(lstm);
  const auto copy = std::dynamic_pointer_cast<torch::nn::LSTMImpl>(lstm->clone());
  copy->train();
  const Tensor x = torch::randn({5, 2, 3});
  CHECK_FALSE(std::get<0>(copy->forward(x)).equal(std::get<0>(copy->forward(x))));
}

TEST_CASE("layers come in the order written") {
  torch::nn::Module model;
  for (const char* name : {"head", "a0", "b0", "a1", "b1", "stem"}) {
    model.register_module(name, torch::nn::Linear(torch::nn::LinearOptions(1, 1).bias(false)));
  }
  const auto layers = "stem, a*, b*, head";
  const thaw::Freezer freezer(model, FreezeSchedule::top_down(layers, {.every = 1}));
  Names order;
  for (const auto& group : freezer.groups()) order.push_back(group.name);
  CHECK(order == Names{"head", "b1", "a1", "b0", "a0", "stem"});
  std::vector<double> scales;
  for (const auto& group : thaw::parameter_groups(model, {.layers = layers, .layer_decay = 2})) {
    scales.push_back(group.lr_scale);
  }
  CHECK(scales == std::vector<double>{2, 32, 16, 8, 4, 64});
}

TEST_CASE("a module that learns through a buffer freezes and thaws") {
  const thaw::testing::LogCapture quiet;
  Net net;
  const auto codebook = net.register_module("codebook", std::make_shared<torch::nn::Module>());
  codebook->register_buffer("codes", torch::zeros({4}));
  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"codebook", 1}}));
  freezer.apply(0);
  CHECK((!codebook->is_training() && net.is_training()));
  CHECK(freezer.apply(1));
  CHECK(codebook->is_training());
}

TEST_CASE("a class with Norm in its name and a weight matrix is no norm layer") {
  torch::nn::Module model;
  const auto add = [&](const char* type, at::IntArrayRef shape) {
    return model.register_module(type, std::make_shared<torch::nn::Module>(type))
        ->register_parameter("weight", torch::ones(shape));
  };
  const Tensor linear = add("WeightNormLinear", {3, 3});
  const Tensor norm = add("RMSNormGated", {1, 3, 1});
  const auto frozen = thaw::freeze(model, "*", {.train_norms = true});
  CHECK((!linear.requires_grad() && norm.requires_grad()));
}

}  // namespace holding_tests
