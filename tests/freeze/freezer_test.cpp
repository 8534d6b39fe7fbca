#include <thaw/freeze/freezer.h>
#include <thaw/softmax/head.h>

#include "freeze/models.h"

using namespace freeze_tests;
using thaw::FreezeSchedule;
using thaw::never;

namespace {

template <class Model>
bool has_dropout(Model& model, const torch::Tensor& x) {
  const torch::Tensor first = model.forward(x);
  return !first.equal(model.forward(x));
}

bool records_statistics(BlockImpl& block) {
  const auto before = block.norm->running_mean.clone();
  block.forward(torch::randn({8, 4}));
  return !before.equal(block.norm->running_mean);
}

bool is_live(BlockImpl& block) {
  const bool dropout = has_dropout(block, torch::randn({16, 4}));
  CHECK(records_statistics(block) == dropout);
  return dropout;
}

struct Tied : torch::nn::Module {
  torch::nn::Embedding embedding = register_module("embedding", torch::nn::Embedding(5, 3));
  std::shared_ptr<Module> head = register_module("head", std::make_shared<Module>());
  Tied() { head->register_parameter("weight", embedding->weight); }
};

}  // namespace

TEST_CASE("a frozen module keeps its statistics and has no dropout, even after train()") {
  const thaw::testing::LogCapture quiet;
  Net net;
  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"blocks.0", 2}}));
  for (int64_t step = 0; step < 4; ++step) {
    if (step == 1) net.train();
    freezer.apply(step);
    CHECK(is_live(net.block(0)) == (step >= 2));
    CHECK(is_live(net.block(1)));
  }
  CHECK(net.block(0).norm->num_batches_tracked.item<int64_t>() == 6);
}

TEST_CASE("options keep parts of a frozen module live") {
  Net net;
  BlockImpl& block = net.block(0);
  const auto x = torch::randn({16, 4});
  const auto training = [&] {
    Names names;
    for (const auto& [name, tensor] : thaw::named_parameters(block)) {
      if (tensor.requires_grad()) names.push_back(name);
    }
    return names;
  };
  SECTION("train_norms") {
    const auto frozen = thaw::freeze(net, "blocks", {.train_norms = true});
    CHECK(training() == Names{"norm.weight", "norm.bias"});
    CHECK((records_statistics(block) && !has_dropout(block, x)));
  }
  SECTION("train_biases") {
    const auto frozen = thaw::freeze(net, "blocks", {.train_biases = true});
    CHECK(training() == Names{"fc.bias", "norm.bias"});
    CHECK_FALSE(is_live(block));
  }
  SECTION("keep_dropout") {
    const auto frozen = thaw::freeze(net, "blocks", {.keep_dropout = true});
    CHECK((!records_statistics(block) && has_dropout(block, x) && training().empty()));
  }
  SECTION("update_statistics") {
    const auto frozen = thaw::freeze(net, "blocks", {.update_statistics = true});
    CHECK((records_statistics(block) && !has_dropout(block, x) && training().empty()));
  }
  SECTION("keep_mode") {
    const auto frozen = thaw::freeze(net, "blocks", {.keep_mode = "blocks.0"});
    CHECK((block.is_training() && !block.drop->is_training() && !net.block(1).is_training()));
    CHECK_FAILS(thaw::freeze(net, "head", {.keep_mode = "haed"}), R"(no module matches "haed")");
  }
}

TEST_CASE("a dropout follows the rule that names it, or else the module that holds it") {
  Net net;
  const auto drops = [&](const char* select) {
    const auto frozen = thaw::freeze(net, select);
    return net.block(0).drop->is_training();
  };
  CHECK(drops("blocks.0.fc"));
  CHECK_FALSE(drops("blocks.0.fc, blocks.0.drop"));
  CHECK_FALSE(drops("blocks.0.fc, blocks.0.norm"));
  CHECK(drops("blocks.0, !blocks.0.drop"));

  const thaw::testing::LogCapture quiet;
  torch::nn::Sequential flat(torch::nn::Linear(2, 2), torch::nn::Dropout(), torch::nn::Linear(2, 2),
                             torch::nn::Dropout());
  thaw::Freezer freezer(flat, FreezeSchedule::top_down("*", {.every = 1}));
  freezer.apply(1);
  CHECK((!flat[1]->is_training() && flat[3]->is_training()));
}

TEST_CASE("a dropout that a training module shares stays on") {
  Net net;
  net.block(1).drop = net.block(1).replace_module("drop", net.block(0).drop);
  const auto frozen = thaw::freeze(net, GENERATE("blocks.0", "blocks.1"));
  CHECK(net.block(0).drop->is_training());
}

TEST_CASE("a frozen SoftmaxHead gives the same probabilities, and passes gradients down") {
  thaw::SoftmaxHead head(4, 3,
                         thaw::SoftmaxHeadOptions{.temperature = 2.0, .normalize_outputs = false});
  head->weight.detach().normal_();
  torch::nn::Linear lower(2, 4);
  torch::nn::Sequential upper(torch::nn::Dropout(0.5), head);
  const auto x = torch::randn({5, 2});
  const auto expected = torch::softmax(torch::linear(lower(x), head->weight, head->bias) / 2, -1);
  const auto gradient = [&](const torch::Tensor& y) {
    return torch::autograd::grad({y.select(1, 0).sum()}, {lower->weight})[0];
  };
  const auto expected_gradient = gradient(expected);
  const auto frozen = thaw::freeze(upper);
  const auto y = upper->forward(lower(x));
  CHECK_CLOSE(y, expected, 1e-6);
  CHECK_CLOSE(gradient(y), expected_gradient, 1e-5);
}

TEST_CASE("a head keeps its mode by its class, whatever it is called") {
  struct Scorer : thaw::SoftmaxHeadImpl {
    using SoftmaxHeadImpl::SoftmaxHeadImpl;
  };
  torch::nn::Module model;
  const auto derived = model.register_module("derived", std::make_shared<Scorer>(4, 3));
  const auto namesake =
      model.register_module("namesake", std::make_shared<torch::nn::Module>("SoftmaxHead"));
  namesake->register_parameter("weight", torch::ones({1}));
  const auto frozen = thaw::freeze(model);
  CHECK(derived->is_training());
  CHECK_FALSE(namesake->is_training());
}

TEST_CASE("a frozen RNN has no dropout, and passes gradients down") {
  const auto check = [](auto rnn) {
    const auto x = torch::randn({5, 2, 3}, torch::requires_grad());
    rnn->eval();
    const auto expected = std::get<0>(rnn->forward(x));
    rnn->train();
    {
      const auto frozen = thaw::freeze(rnn);
      {
        const auto inner = thaw::freeze(rnn);
      }
      const auto y = std::get<0>(rnn->forward(x));
      CHECK_CLOSE(y, expected, 1e-6);
      CHECK_CLOSE(torch::autograd::grad({y.sum()}, {x})[0],
                  torch::autograd::grad({expected.sum()}, {x})[0], 1e-6);
    }
    CHECK(rnn->options.dropout() == 0.5);
    CHECK(thaw::testing::max_error(std::get<0>(rnn->forward(x)), expected) > 1e-3);
  };
  check(torch::nn::LSTM(torch::nn::LSTMOptions(3, 4).num_layers(2).dropout(0.5)));
  check(torch::nn::GRU(torch::nn::GRUOptions(3, 4).num_layers(2).dropout(0.5)));
  check(torch::nn::RNN(torch::nn::RNNOptions(3, 4).num_layers(2).dropout(0.5)));
}

TEST_CASE("backward passes through a frozen RNN on cuDNN", "[cuda]") {
  const auto gpu = thaw::testing::cuda_device();
  if (!gpu.is_cuda()) SKIP("the simulated device has no cuDNN");
  torch::nn::LSTM lstm(torch::nn::LSTMOptions(3, 4).num_layers(2).dropout(0.5));
  lstm->to(gpu);
  const auto frozen = thaw::freeze(lstm);
  const auto x = torch::randn({5, 2, 3}, torch::device(gpu).requires_grad(true));
  const auto y = std::get<0>(lstm->forward(x));
  y.sum().backward();
  CHECK(x.grad().abs().sum().item<double>() > 0);
  CHECK_SAME(std::get<0>(lstm->forward(x)), y);
}

TEST_CASE("either name of a tied tensor selects it, and the two must agree") {
  const Tied tied;
  {
    const auto frozen = thaw::freeze(tied, GENERATE("head", "embedding", "*"));
    CHECK_FALSE(tied.embedding->weight.requires_grad());
    CHECK(frozen.groups().at(0).parameters.size() == 1);
  }
  CHECK(tied.embedding->weight.requires_grad());
  CHECK_NOTHROW(thaw::Freezer(tied, FreezeSchedule::unfreeze_at({{"embedding", 5}, {"head", 5}})));
  CHECK_FAILS(thaw::Freezer(tied, FreezeSchedule::unfreeze_at({{"embedding", 5}, {"head", 0}})),
              R"("embedding.weight" and "head.weight" are one tensor)");
}

TEST_CASE("what no rule names is left alone, and the rest is put back") {
  const thaw::testing::LogCapture quiet;
  Net net;
  net.stem->weight.set_requires_grad(false);
  net.head->bias.set_requires_grad(false);
  net.block(0).norm->eval();
  {
    thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"blocks", never}, {"head", 0}}));
    freezer.apply(0);
    CHECK(picture(net) == "?...#");
    {
      const auto all = thaw::freeze(net);
      CHECK(picture(net) == ".....");
    }
    CHECK(picture(net) == "?...#");
    CHECK_FALSE(is_live(net.block(1)));
  }
  CHECK(picture(net) == "?###?");
  CHECK((net.block(0).is_training() && !net.block(0).norm->is_training() && is_live(net.block(1))));
}

TEST_CASE("thawing does not bring dropout back into a model in eval mode") {
  const thaw::testing::LogCapture quiet;
  Net net;
  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"blocks", 1}}));
  freezer.apply(0);
  net.eval();
  SECTION("by schedule") { freezer.apply(1); }
  SECTION("by destruction") { const auto last = std::move(freezer); }
  CHECK(picture(net) == "#####");
  CHECK_FALSE(is_live(net.block(0)));
  net.train();
  CHECK(is_live(net.block(0)));
}

TEST_CASE("a whole model freezes, and comes back in training mode") {
  Block block;
  {
    const auto frozen = thaw::freeze(block);
    CHECK_FALSE(is_live(*block));
  }
  CHECK((block->is_training() && is_live(*block)));
}

TEST_CASE("a freezer outlives its model") {
  const thaw::testing::LogCapture quiet;
  std::optional<thaw::Freezer> freezer;
  std::weak_ptr<torch::nn::Module> child;
  {
    const Net net;
    child = net.blocks.ptr();
    freezer.emplace(net, FreezeSchedule::unfreeze_at({{"*", 1}}));
    freezer->apply(0);
  }
  CHECK(child.expired());
  CHECK_FALSE(freezer->apply(0));
  CHECK(freezer->apply(1));
  CHECK_THAT(freezer->table(), thaw::testing::ContainsSubstring("110  from step 1"));
}

TEST_CASE("integer parameters never train") {
  const thaw::testing::LogCapture quiet;
  Net net;
  const auto codes = net.stem->register_parameter("codes", torch::ones({2}, torch::kInt8), false);
  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"stem", 0}}));
  CHECK_FALSE(freezer.apply(0));
  CHECK_FALSE(codes.requires_grad());
}

TEST_CASE("a TorchScript module freezes and thaws") {
  const thaw::testing::LogCapture quiet;
  const auto scaler = [](const char* name) {
    torch::jit::Module module(name);
    module.register_attribute("training", c10::BoolType::get(), true);
    module.register_parameter("weight", torch::ones({32}, torch::requires_grad()), false);
    module.define(R"(
      def forward(self, x):
          return torch.dropout(x * self.weight, 0.5, self.training)
    )");
    return module;
  };
  torch::jit::Module lower = scaler("Lower");
  torch::jit::Module root("Root");
  root.register_attribute("training", c10::BoolType::get(), true);
  root.register_module("lower", lower);
  root.register_module("upper", scaler("Upper"));
  root.define(R"(
    def forward(self, x):
        return self.upper.forward(self.lower.forward(x))
  )");
  const auto x = torch::ones({4, 32});
  thaw::Freezer freezer(root, FreezeSchedule::unfreeze_at({{"lower", {{4, 6}}}}));
  for (int64_t step = 0; step < 8; ++step) {
    if (step % 2 == 1) root.train();
    freezer.apply(step);
    root.forward({x}).toTensor().sum().backward();
    const bool trains = step == 4 || step == 5;
    CHECK(thaw::get_parameter(root, "lower.weight").grad().defined() == trains);
    CHECK(lower.forward({x}).toTensor().equal(x) != trains);
  }
}
