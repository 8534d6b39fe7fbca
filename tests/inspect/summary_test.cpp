#include <thaw/hooks/nn.h>
#include <thaw/inspect/summary.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>

#include "support/testing.h"

namespace {

using Shapes = std::vector<std::vector<int64_t>>;

struct Tagger : torch::nn::Module {
  torch::nn::Embedding words = register_module(
      "words", torch::nn::Embedding(torch::nn::EmbeddingOptions(1000, 4).max_norm(0.1)));
  thaw::nn::GRU rnn = register_module("rnn", thaw::nn::GRU(4, 6));
  torch::nn::Sequential head =
      register_module("head", torch::nn::Sequential(torch::nn::BatchNorm1d(6), torch::nn::Dropout(),
                                                    torch::nn::Linear(6, 3)));
  torch::nn::Tanh squash = register_module("squash", torch::nn::Tanh());
  torch::Tensor seen = register_buffer("seen", torch::zeros({1}));

  torch::Tensor forward(const torch::Tensor& ids) {
    seen += torch::rand({1});
    const auto states = std::get<0>(rnn(words(ids) + words(ids.flip(0))));
    return squash(head->forward(states.mean(0)));
  }
};

std::vector<torch::Tensor> copy_of_tensors(const torch::nn::Module& model) {
  std::vector<torch::Tensor> copies;
  for (const auto& tensors : {model.parameters(), model.buffers()}) {
    for (const auto& tensor : tensors) copies.push_back(tensor.detach().clone());
  }
  return copies;
}

}  // namespace

TEST_CASE("a summary lists shapes, counts, frozen state and routes") {
  Tagger model;
  model.words->weight.requires_grad_(false);
  const auto ids = torch::arange(10).view({5, 2});
  CHECK(thaw::summary(model, [&] { model.forward(ids); }).table() ==
        R"(Module   Type         Output               Parameters  State          Hooks
(model)  Tagger       -                         4,249  partly frozen  none
words    Embedding    [5, 2, 4] (2 calls)       4,000  frozen         observer
rnn      GRU          [5, 2, 6] [1, 2, 6]         216  trainable      hookable
head     Sequential   [2, 3]                       33  trainable      sequential
head.0   BatchNorm1d  [2, 6]                       12  trainable      slot
head.1   Dropout      [2, 6]                        0  -              slot
head.2   Linear       [2, 3]                       21  trainable      slot
squash   Tanh         -                             0  -              none
Parameters: 249 trainable, 4,000 frozen
)");
  CHECK(thaw::summary(model, {.depth = 1}).modules.size() == 5);
  CHECK(thaw::summary(model, {.depth = 0}).table() ==
        R"(Module   Type    Parameters  State          Hooks
(model)  Tagger       4,249  partly frozen  none
Parameters: 249 trainable, 4,000 frozen
)");
  CHECK_FAILS(thaw::summary(model, {.depth = -1}), "cannot be negative");
}

TEST_CASE("a summary leaves the model and the random state as they were") {
  Tagger model;
  model.head[1]->eval();
  const auto loss = model.forward(torch::arange(10).view({5, 2})).sum();
  const auto before = copy_of_tensors(model);
  const auto random = thaw::RngState::capture();

  const auto forward = [&] { model.forward(torch::arange(20, 25).view({5, 1})); };
  thaw::summary(model, forward);
  CHECK_FAILS(thaw::summary(model,
                            [&] {
                              forward();
                              model.seen.set_data(torch::ones({7}));
                              throw std::runtime_error("halfway");
                            }),
              "halfway");

  const auto after = copy_of_tensors(model);
  for (size_t i = 0; i < before.size(); ++i) CHECK_SAME(after[i], before[i]);
  CHECK(thaw::RngState::capture() == random);
  CHECK(model.is_training());
  CHECK(model.head[0]->is_training());
  CHECK_FALSE(model.head[1]->is_training());
  CHECK_FALSE(thaw::is_hooked(*model.rnn));
  CHECK_NOTHROW(loss.backward());
}

TEST_CASE("a summary leaves named random streams where they were") {
  thaw::RngTracker rng;
  rng.add("noise", 1);
  torch::nn::Linear model(3, 3);
  torch::Tensor drawn;
  thaw::summary(model, [&] { model(drawn = rng.randn({3}, "noise")); });
  CHECK_SAME(rng.randn({3}, "noise"), drawn);
}

TEST_CASE("a summary counts a shared module once and shows it under each name") {
  torch::nn::Linear layer(3, 3);
  torch::nn::Sequential model(layer, layer);
  const auto rows = thaw::summary(model, [&] { model->forward(torch::ones({3})); }).modules;
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].parameters == 12);
  CHECK(rows[2].parameters == 12);
  CHECK(rows[2].calls == 2);
  CHECK(rows[2].output_shapes == Shapes{{3}});
}

TEST_CASE("a summary takes TorchScript, and puts its attributes back") {
  torch::jit::Module child("Counter");
  child.register_attribute("training", c10::BoolType::get(), true);
  child.register_parameter("weight", torch::ones({3, 5}, torch::requires_grad()), false);
  child.register_buffer("count", torch::zeros({1}));
  child.define(R"(
    def forward(self, x):
        self.count = self.count + 1
        return x @ self.weight
  )");
  torch::jit::Module model("Root");
  model.register_module("child", child);
  model.define(R"(
    def forward(self, x):
        y = self.child.forward(x)
        return y, y.sum()
  )");

  const auto rows = thaw::summary(model, [&] { model.forward({torch::ones({2, 3})}); }).modules;
  REQUIRE(rows.size() == 2);
  CHECK(rows[0].output_shapes == Shapes{{2, 5}, {}});
  CHECK(rows[1].type == "Counter");
  CHECK(rows[1].output_shapes == Shapes{{2, 5}});
  CHECK(rows[1].trainable == 15);
  CHECK(rows[1].route == thaw::HookRoute::script);
  CHECK(child.attr("count").toTensor().item<float>() == 0);
  CHECK(child.is_training());
}
