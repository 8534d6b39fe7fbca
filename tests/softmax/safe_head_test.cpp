// A learnt temperature, hooks on a loss, and input that only looks like logits.
#include <thaw/hooks/hooks.h>
#include <thaw/probe/probe.h>
#include <thaw/softmax/calibration.h>
#include <thaw/softmax/head.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>

#include "helpers.h"

namespace safe_head_tests {

using namespace thaw::testing;
using thaw::SoftmaxHead;
using thaw::SoftmaxHeadOptions;
using torch::Tensor;

SoftmaxHead identity_head(SoftmaxHeadOptions options = {}) {
  options.init_weight = [](Tensor weight) { weight.copy_(torch::eye(3)); };
  return SoftmaxHead(3, 3, options);
}

TEST_CASE("a learnt temperature stays in its range, and its run resumes exactly") {
  const LogCapture quiet;
  const double sign = GENERATE(1, -1);
  const auto train = [&](const TempDir& folder, int64_t end) {
    auto head = identity_head({.temperature = 0.07,
                               .learn_temperature = true,
                               .min_temperature = 0.02,
                               .max_temperature = 3});
    torch::optim::Adam optimizer({head->named_parameters()["temperature"]}, 0.5);
    const thaw::Checkpointer checkpoints(folder.path(), head, {.optimizer = &optimizer});
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < end; ++step) {
      optimizer.zero_grad();
      (sign * head->loss(torch::eye(3) / 20, torch::arange(3))).backward();
      optimizer.step();
    }
    checkpoints.save({.step = end});
    return head->temperature();
  };
  const TempDir whole, broken;
  train(broken, 3);
  CHECK(train(broken, 5) == train(whole, 5));
  CHECK(train(whole, 200) == (sign > 0 ? 0.02 : 3));
}

TEST_CASE("a learnt temperature has no decay, and may be set or loaded outside its range") {
  auto head = identity_head({.learn_temperature = true});
  const Tensor temperature = head->named_parameters()["temperature"];
  thaw::AdamW optimizer(thaw::parameter_groups(head), {.lr = 0.1, .weight_decay = 1});
  temperature.mutable_grad() = torch::zeros_like(temperature);
  optimizer.step();
  CHECK(head->temperature() == 1);

  head->set_temperature(0.001);
  auto loaded = identity_head({.learn_temperature = true});
  std::stringstream file;
  torch::save(head, file);
  torch::load(loaded, file);
  CHECK(loaded->temperature() == 0.001);
  CHECK(loaded->clone()->as<SoftmaxHead>()->temperature() == 0.001);
  CHECK_FAILS(identity_head({.min_temperature = 2, .max_temperature = 1}), "above max_temperature");
}

TEST_CASE("the loss runs the hooks on the head") {
  auto head = identity_head({.temperature = 2});
  const Tensor x = leaf(torch::randn({4, 3}));
  const Tensor labels = torch::tensor({0, 2, -100, 1});
  const Tensor plain = head->loss(x, labels);
  thaw::HookHandle hook;
  SECTION("looking changes no bit") {
    const auto probe = thaw::probe(head, "");
    CHECK_SAME(head->loss(x, labels), plain);
    CHECK_CLOSE(probe[""], (x / 2).softmax(1), 1e-6);
  }
  SECTION("gradients reach them, and tiny probabilities stay exact") {
    const auto probe = thaw::probe(head, "", {.gradients = true});
    head->loss(x, labels).backward();
    CHECK_CLOSE(probe.gradient("")[0][0], -1 / (3 * probe[""][0][0]), 1e-5);
    CHECK_CLOSE(head->loss(1000 * x, labels), at::cross_entropy_loss(500 * x, labels), 1e-5);
  }
  SECTION("an input is edited") {
    hook = thaw::on_input(head, "", [](const thaw::Call&, Tensor in) { return -in; });
    CHECK_CLOSE(head->loss(x, labels, {.temperature = 3}), at::cross_entropy_loss(-x / 6, labels),
                1e-6);
  }
  SECTION("an output is edited") {
    hook = thaw::on_output(head, "", [](const thaw::Call&, Tensor p) { return p.flip(1) / 2; });
    CHECK_CLOSE(head->loss(x, labels), at::nll_loss(head(x).log(), labels), 1e-6);
  }
}

TEST_CASE("probabilities for logits, and one column for two classes, are refused") {
  const Tensor labels = torch::tensor({0, 0, 0});
  CHECK_FAILS(thaw::fit_temperature(torch::randn({3, 4}).softmax(1), labels),
              "these are probabilities");
  const Tensor column = torch::rand({3, 1});
  const std::string cause = "one column of classes";
  CHECK_FAILS(thaw::expected_calibration_error(column, labels), cause);
  CHECK_FAILS(thaw::fit_temperature(column, labels), cause);
  CHECK_FAILS(thaw::cross_entropy(column, column), cause);
  CHECK_FAILS(thaw::distillation_loss(column, column), cause);
  CHECK_FAILS(SoftmaxHead(4, 1), cause);
  CHECK_FAILS(SoftmaxHead(torch::ones({3, 4}), torch::ones({3})), "integer label");
}

TEST_CASE("a divergence is never negative, and an ignored NaN reaches no gradient") {
  const Tensor teacher = torch::randn({64, 3});
  CHECK_SAME(thaw::distillation_loss(torch::full({64, 3}, -inf), teacher), torch::zeros({}));
  CHECK(thaw::distillation_loss(teacher + 3, teacher, {.reduction = thaw::Reduction::none})
            .min()
            .item<double>() >= 0);

  auto head = identity_head();
  const Tensor x = leaf(torch::tensor({{1.0F, 2.0F, 3.0F}, {NAN, NAN, NAN}}));
  const Tensor loss = head->loss(x, torch::tensor({0, -100}));
  for (const Tensor& gradient : torch::autograd::grad({loss}, {x, head->weight}, {}, true, true)) {
    CHECK(gradient.isfinite().all().item<bool>());
  }
}

}  // namespace safe_head_tests
