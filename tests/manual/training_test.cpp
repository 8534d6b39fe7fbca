#include <random>

#include "manual/setting.h"

using namespace thaw::testing;

TEST_CASE_METHOD(Page, "freezing.md and optimizers.md") {
  Net model;
  const int64_t steps = 101;
#include "freezing/1.inc"
  CHECK_FALSE(model->stem->weight.requires_grad());
#include "freezing/2.inc"
  CHECK(model->blocks->parameters()[0].requires_grad());

#include "optimizers/1.inc"
  for (const auto& group : optimizer.param_groups()) CHECK(group.options().get_lr() < 2e-6);
  const auto groups = thaw::parameter_groups(model);
#include "optimizers/2.inc"
  CHECK(sgd.param_groups().size() == groups.size());
}

TEST_CASE_METHOD(Page, "frozen-cache.md") {
  const auto ids = torch::tensor({7, 8});
  SECTION("by hooks") {
    thaw::text::SequenceClassifier model(thaw::text::load_encoder(fixture("models/tiny-bert")),
                                         thaw::text::SequenceClassifierOptions{{"no", "yes"}});
    model->head->weight.detach().normal_();  // A head of zeros would hide what lies below it.
    model->eval();
    const auto frozen = thaw::freeze(model, "embeddings, encoder.layer.0");
    const auto tokens = torch::tensor({{5, 6}, {7, 0}}), mask = tokens > 0;
    const auto labels = torch::tensor({0, 1});
#include "frozen-cache/1.inc"
    CHECK(loss.requires_grad());
    CHECK(cache.stats().examples == 2);
    const auto forward = [&] { return model->loss({tokens, mask}, labels); };
    CHECK_CLOSE(loss, forward(), 1e-5);
    CHECK_SAME(cache.run({ids, mask}, forward), loss);
    CHECK(cache.stats().hits == 2);
  }
  SECTION("by a function") {
    NetImpl net;
    const auto frozen = thaw::freeze(net, "stem, blocks");
    const auto x = torch::randn({2, 4});
#include "frozen-cache/2.inc"
    CHECK_CLOSE(net.head(features), net.forward(x), 1e-6);
    CHECK(cache.stats().examples == 2);
  }
}

TEST_CASE_METHOD(Page, "random.md") {
  const auto before = thaw::RngState::capture();
#include "random/1.inc"
  CHECK(thaw::RngState::capture() == before);
#include "random/2.inc"
  CHECK_SAME(torch::randn({5}), first);
  const size_t examples = 40;
  const int64_t step = 1;
#include "random/3.inc"
  CHECK(rows.size() == 8);
}

TEST_CASE_METHOD(Page, "checkpoints.md") {
  Net model;
  thaw::AdamW optimizer(model->parameters());
  thaw::Freezer freezer(model, {});
  thaw::RngTracker rng;
  std::vector<int64_t> trained;
  const auto train_one_step = [&](int64_t step) { trained.push_back(step); };
  for (const int64_t steps : {150, 120}) {
    trained.clear();
#include "checkpoints/1.inc"
  }
  CHECK(trained.front() == 100);
  CHECK(trained.size() == 20);
}

TEST_CASE_METHOD(Page, "checkpoints.md, on the rest of a run") {
  Net gan;
  thaw::AdamW generator(gan->stem->parameters()), critic(gan->head->parameters());
#include "checkpoints/2.inc"
  CHECK(checkpoints.best() == "gan/step-00000100");

#include "checkpoints/3.inc"
  ReplayBuffer saved, loaded;
  saved.rows = torch::randn({3, 4});
  thaw::Checkpointer("replay", gan, {.state = {{"buffer", &saved}}}).save({});
  REQUIRE(thaw::Checkpointer("replay", gan, {.state = {{"buffer", &loaded}}}).resume());
  CHECK_SAME(loaded.rows, saved.rows);
}

TEST_CASE_METHOD(Page, "recompute.md") {
  auto encoder = thaw::text::load_encoder(fixture("models/tiny-bert"));
#include "recompute/1.inc"
  encoder->forward({torch::tensor({{5, 6}})}).pooler_output.sum().backward();
  CHECK(encoder->word_embeddings()->weight.grad().defined());

  int runs = 0;
  const auto block = [&](const torch::Tensor& x, const torch::Tensor& mask) {
    ++runs;
    return x.sin() * mask;
  };
  auto x = torch::zeros({3}, torch::requires_grad());
  const auto mask = torch::ones({3});
#include "recompute/2.inc"
  x.sum().backward();
  CHECK(runs == 2);
}

TEST_CASE_METHOD(Page, "softmax.md") {
  const auto x = torch::randn({8, 384});
  const auto labels = torch::randint(77, {8}, torch::kLong);
#include "softmax/1.inc"
  CHECK_CLOSE(probabilities, sharper, 1e-7);  // A new head is uniform at any temperature.
  const auto smoothed = 0.9 * torch::one_hot(labels, 77) + 0.1 / 77;
  CHECK_CLOSE(head->weight.grad(), (1.0 / 77 - smoothed).t().mm(x) / (8 * 2.0), 1e-5);

  const auto weight = 0.1 * torch::randn({77, 384}), bias = torch::randn({77});
  const auto logits = torch::linear(x, weight, bias);
  const auto& targets = labels;
  const thaw::CrossEntropyOptions options{.temperature = 2.0};
#include "softmax/2.inc"
  CHECK_CLOSE(fused, plain, 1e-5);

  const int64_t step = 500;
#include "softmax/3.inc"
  CHECK(head->temperature() == 2.5);
  head->weight.detach().copy_(weight);
  head->bias.detach().copy_(bias);
#include "softmax/4.inc"
  const auto exact = torch::cross_entropy_loss(logits / 2.5, labels);
  CHECK_CLOSE(loss, exact, 1e-2);
  CHECK((loss - exact).abs().item<double>() > 1e-5);  // The product was one of bfloat16.
}

TEST_CASE_METHOD(Page, "calibration.md") {
  // The labels are drawn from the logits at a temperature of 3.
  thaw::SoftmaxHead head(6, 4);
  head->weight.detach().normal_(0, 2);
  const auto held_out = torch::randn({20'000, 6});
  const auto labels = (head->logits(held_out) / 3).softmax(1).multinomial(1).view(-1);
#include "calibration/1.inc"
  CHECK(head->temperature() == Catch::Approx(3).epsilon(0.05));
  CHECK(after < before / 10);
}
