#include <thaw/adapt/lora.h>
#include <thaw/core/autocast.h>
#include <thaw/core/error.h>
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hooks.h>
#include <thaw/softmax/head.h>
#include <thaw/weights/load.h>

#include "helpers.h"

using namespace thaw::testing;
using thaw::SoftmaxHead;
using thaw::SoftmaxHeadOptions;

namespace {

SoftmaxHead random_head(SoftmaxHeadOptions options = {}) {
  options.init_weight = options.init_bias = [](torch::Tensor t) { t.normal_(); };
  return SoftmaxHead(5, 3, options);
}

}  // namespace

TEST_CASE_METHOD(BothPaths, "the head matches PyTorch, thinc and finite differences") {
  const auto cases = nlohmann::json::parse(read_bytes(fixture("softmax/head.json")));
  REQUIRE(cases.size() == 6);
  for (const auto& reference : cases) {
    const auto weight = matrix_from(reference["W"]);
    const auto bias = matrix_from(nlohmann::json::array({reference["b"]}))[0];
    const auto gold = matrix_from(reference["gold"]).to(torch::kFloat32);
    const auto x = leaf(matrix_from(reference["X"]).to(torch::kFloat32));
    SoftmaxHead head(x, gold,
                     SoftmaxHeadOptions{.temperature = reference["T"],
                                        .init_weight = [&](torch::Tensor w) { w.copy_(weight); },
                                        .init_bias = [&](torch::Tensor b) { b.copy_(bias); }});
    const auto y = head(x);
    for (const auto& loss : {-(gold * y.log()).sum(), 2 * head->loss(x, gold.argmax(1)),
                             head->loss(x, gold, {.reduction = thaw::Reduction::sum})}) {
      const auto gradients = torch::autograd::grad({loss}, {x, head->weight, head->bias});
      for (const auto* source : {"pytorch", "thinc"}) {
        CAPTURE(source, head->temperature(), weight.size(1));
        const auto& expected = reference[source];
        CHECK_CLOSE(y, matrix_from(expected["Y"]), 2e-6);
        CHECK_CLOSE(gradients[0], matrix_from(expected["dX"]), 2e-6);
        CHECK_CLOSE(gradients[1], matrix_from(expected["dW"]), 2e-6);
        CHECK_CLOSE(gradients[2], matrix_from(nlohmann::json::array({expected["db"]}))[0], 2e-6);
      }
    }
    check_gradients(
        [&](const auto& in) {
          head->weight = in[1];
          head->bias = in[2];
          return head(in[0]);
        },
        {x.to(torch::kFloat64), weight, bias});
  }
}

TEST_CASE("a new head is zero, and sized by numbers or by samples") {
  SoftmaxHead head(4, 3);
  CHECK_SAME(head->weight, torch::zeros({3, 4}));
  CHECK_SAME(head->bias, torch::zeros(3));
  CHECK_CLOSE(head(torch::randn({2, 6, 4})), torch::full({2, 6, 3}, 1.0 / 3), 1e-7);
  CHECK(c10::str(*head) == "thaw::SoftmaxHead(in_features=4, classes=3, temperature=1)");

  SoftmaxHead from_labels(torch::ones({2, 4}), torch::tensor({6, 1}),
                          SoftmaxHeadOptions{.bias = false});
  CHECK(from_labels->named_parameters().keys() == std::vector<std::string>{"weight"});
  CHECK_CLOSE(from_labels->loss(torch::ones({1, 4}), torch::tensor({0})),
              torch::tensor(std::log(7.0)), 1e-6);

  CHECK(SoftmaxHead(randn64({2, 4}), randn64({2, 3}))->weight.scalar_type() == torch::kFloat64);

  CHECK_FAILS(SoftmaxHead(4, 0), "at least one input feature and one class");
  CHECK_FAILS(SoftmaxHead(torch::ones({2, 4}), torch::Tensor()), "the sample targets");
  CHECK_FAILS(head(torch::ones({2, 5})), "shape [2, 5] does not fit a weight of shape [3, 4]");
}

TEST_CASE("without normalize_outputs, eval gives logits that cannot be trained through") {
  auto head = random_head({.temperature = 2, .normalize_outputs = false});
  const auto x = torch::randn({2, 5});
  const auto logits = torch::linear(x, head->weight, head->bias);
  CHECK_CLOSE(head(x), (logits / 2).softmax(1), 1e-6);

  head->eval();
  CHECK_CLOSE(head(x), logits, 1e-6);
  CHECK_FAILS(head(x).mul_(2).sum().backward(),
              "backprop is not supported for an unnormalized Softmax layer");
  CHECK_THROWS_AS(head(x).sum().backward(), thaw::Error);
  head->logits(x).sum().backward();
  CHECK_SAME(head->bias.grad(), torch::full({3}, 2));
}

TEST_CASE("a bad temperature is refused however it was set") {
  const double bad = GENERATE(0.0, -1.0, inf, std::nan(""));
  const auto about_zero = Catch::Matchers::Matches(".*softmax temperature.*zero.*");
  CHECK_THROWS_WITH(random_head({.temperature = bad}), about_zero);

  auto head = random_head({.temperature = 2});
  CHECK_THROWS_WITH(head->set_temperature(bad), about_zero);
  auto weights = thaw::state_dict(random_head());
  weights.set("temperature", torch::tensor(bad));
  CHECK_THROWS_WITH(thaw::load_state_dict(head, weights), about_zero);
  CHECK(head->temperature() == 2);

  head->named_buffers()["temperature"].fill_(bad);
  CHECK_THROWS_WITH(head(torch::ones(5)), about_zero);
  CHECK_THROWS_WITH(head->loss(torch::ones(5), torch::tensor(0)), about_zero);
}

TEST_CASE("the temperature is saved exactly, and is optional on load") {
  const bool learn = GENERATE(false, true);
  auto head = random_head({.learn_temperature = learn});
  head->set_temperature(1.003);
  torch::nn::Sequential(head)->to(torch::kBFloat16);
  CHECK(head->weight.scalar_type() == torch::kBFloat16);
  CHECK(head->temperature() == 1.003);
  CHECK(head->clone()->as<SoftmaxHead>()->temperature() == 1.003);

  const TempDir folder;
  thaw::write_safetensors(folder / "head.safetensors", thaw::state_dict(head));
  SoftmaxHead loaded(5, 3);
  thaw::load_state_dict(loaded, thaw::read_state_dict(folder / "head.safetensors"));
  CHECK(loaded->temperature() == 1.003);

  const torch::nn::Linear linear(5, 3);
  thaw::load_state_dict(loaded, thaw::state_dict(linear));
  CHECK_SAME(loaded->weight, linear->weight);
  CHECK(loaded->temperature() == 1.003);
}

TEST_CASE("a learnable temperature gets its gradient from forward and from the loss") {
  auto head = random_head({.temperature = 2, .learn_temperature = true});
  const auto temperature = head->named_parameters()["temperature"];
  const auto x = torch::randn({2, 5});
  const auto labels = torch::tensor({2, 0});
  const auto slope = [&](const torch::Tensor& loss) {
    return torch::autograd::grad({loss}, {temperature})[0];
  };
  const auto expected = slope(at::cross_entropy_loss(head->logits(x) / temperature, labels));
  CHECK_CLOSE(slope(head->loss(x, labels)), expected, 1e-6);
  CHECK_CLOSE(slope(torch::nll_loss(head(x).log(), labels)), expected, 1e-6);
  CHECK_CLOSE(head->loss(x, labels, {.temperature = 1.5}),
              at::cross_entropy_loss(head->logits(x) / 3, labels), 1e-6);
}

TEST_CASE("folding the temperature keeps the probabilities") {
  auto head = random_head({.temperature = 2.5});
  const auto x = torch::randn({2, 5});
  const auto before = head(x);
  head->fold_temperature();
  CHECK(head->temperature() == 1);
  CHECK_CLOSE(head->logits(x).softmax(1), before, 1e-6);
}

TEST_CASE("a frozen head can be hooked, and passes gradients down under autocast") {
  auto head = random_head({.temperature = 2, .normalize_outputs = false});
  torch::nn::Sequential model({{"head", head}});
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"head", thaw::never}}));
  freezer.apply(0);
  REQUIRE_FALSE(head->weight.requires_grad());
  const auto x = leaf(torch::randn({2, 5}));
  const auto expected = (torch::linear(x, head->weight, head->bias) / 2).softmax(1) * 2;

  const auto doubled =
      thaw::on_output(model, "head", [](const thaw::Call&, torch::Tensor y) { return y * 2; });
  const thaw::AutocastScope autocast(torch::kCPU);
  const auto y = head(x);
  CHECK_CLOSE(y, expected, 2e-2);
  CHECK_CLOSE(torch::autograd::grad({y[0][0]}, {x})[0],
              torch::autograd::grad({expected[0][0]}, {x})[0], 2e-2);
}

TEST_CASE("the head gives the same loss on a GPU", "[cuda]") {
  auto head = random_head({.temperature = 1.003, .learn_temperature = true});
  const auto x = torch::randn({2, 5});
  const auto labels = torch::tensor({2, 0});
  const auto expected = head->loss(x, labels).detach();
  head->to(cuda_device(), torch::kFloat32);
  const auto loss = head->loss(x.to(cuda_device()), labels.to(cuda_device()));
  loss.backward();
  CHECK_CLOSE(loss, expected, 1e-5);
  CHECK(head->temperature() == 1.003);
  CHECK(head->named_parameters()["temperature"].grad().device() == cuda_device());
}

TEST_CASE("a head with an adapter does not fold its temperature") {
  auto head = random_head({.temperature = 2});
  const torch::nn::Sequential model({{"head", head}});
  const auto lora = thaw::add_lora(model, "head", {.rank = 1});
  CHECK_FAILS(head->fold_temperature(), "Merge it first");
  CHECK(head->temperature() == 2);
}
