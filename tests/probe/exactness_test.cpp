// A probe gives this forward's value and this output's gradient, or refuses.
#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>
#include <thaw/probe/probe.h>

#include "support/testing.h"

namespace exactness_tests {

using torch::Tensor;

struct ViewImpl : torch::nn::Module {
  explicit ViewImpl(int kind) : kind(kind) {}
  Tensor forward(const Tensor& x) {
    return kind == 0 ? x : kind == 1 ? x.flatten() : kind == 2 ? x.t() : x.narrow(1, 1, 2);
  }
  int kind;
};
THAW_MODULE(View);

TEST_CASE("the gradient of a view is that of the view alone") {
  View view(GENERATE(0, 1, 2, 3));
  const bool is_changed_in_place = GENERATE(false, true);
  const bool input_is_leaf = !is_changed_in_place && GENERATE(false, true);
  const auto probe = thaw::probe(view, "", {.gradients = true});
  Tensor hooked;
  const auto hook =
      thaw::on_output_gradient(view, "", [&](const thaw::Call&, Tensor g) { hooked = g.clone(); });
  const Tensor leaf = torch::ones({2, 3}, torch::requires_grad());
  const Tensor x = input_is_leaf ? leaf : leaf + 0;
  Tensor loss = (10 * x).sum();
  const Tensor y = view(x);
  loss = loss + y.sum() + (is_changed_in_place ? y.mul_(3) : 3 * y + 0 * x.sum()).sum();
  loss.backward();
  CHECK_SAME(probe.gradient(""), torch::full_like(y, 4));
  CHECK_SAME(hooked, torch::full_like(y, 4));
  CHECK_SAME(leaf.grad()[0][1], torch::tensor(14.0));
}

TEST_CASE("a gradient hook on a view edits its part, and leaves it a view") {
  View view(3);
  const auto hook =
      thaw::on_output_gradient(view, "", [](const thaw::Call&, Tensor g) { return -g; });
  const Tensor leaf = torch::ones({1, 3}, torch::requires_grad());
  const Tensor x = leaf + 0;
  view(x).mul_(2);
  CHECK_SAME(x, torch::tensor({{1, 2, 2}}));
  x.sum().backward();
  CHECK_SAME(leaf.grad(), torch::tensor({{1, -2, -2}}));
}

TEST_CASE("a gradient that cannot be told from its base's is refused") {
  View view(2);
  const auto probe = thaw::probe(view, "", {.gradients = true});
  const Tensor x = torch::ones({2, 3}, torch::requires_grad()) + 0;
  const Tensor y = view(x);
  const Tensor other = 10 * x;
  (y.mul_(4).sum() + other.sum()).backward();
  CHECK_FAILS(probe.gradient(""), "cannot be told apart");
}

struct Three : torch::nn::Module {
  Tensor forward(Tensor x, int skipped = -1) {
    for (int i = 0; i < 3; ++i) x = i == skipped ? x : layers[i](x);
    return x;
  }

  std::array<torch::nn::Linear, 3> layers = {register_module("0", torch::nn::Linear(2, 2)),
                                             register_module("1", torch::nn::Linear(2, 2)),
                                             register_module("2", torch::nn::Linear(2, 2))};
};

TEST_CASE("outside run, a layer that this forward skipped is refused") {
  Three model;
  const int layer = GENERATE(0, 1, 2);
  const std::string name = std::to_string(layer);
  const auto probe = thaw::probe(model, name);
  for (int round = 0; round < 2; ++round) {
    model.forward(torch::randn({2}));
    CHECK(probe[name].defined());
    model.forward(torch::randn({2}), layer);
    CHECK_FAILS(probe[name], "has not run in this thread's latest forward");
  }
}

TEST_CASE("a stock layer whose weight was tied after it was probed is refused") {
  Three model;
  const auto probe = thaw::probe(model, "1");
  model.forward(torch::randn({2}));
  SECTION("it takes another's") { model.layers[1]->weight = model.layers[0]->weight; }
  SECTION("another takes its own") {
    model.layers[2]->weight = model.layers[1]->weight;
    model.layers[2]->bias = model.layers[1]->bias;
  }
  model.forward(torch::randn({2}));
  CHECK_FAILS(probe["1"], "tied or replaced");
}

TEST_CASE("each hook that never ran is reported") {
  const thaw::testing::LogCapture log;
  torch::nn::ModuleList list(thaw::nn::Linear(2, 2), thaw::nn::Linear(2, 2));
  const auto nothing = [](const thaw::Call&, const Tensor&) {};
  thaw::HookHandle handle;
  std::string cause;
  SECTION("a gradient hook on a frozen layer") {
    list[1]->parameters()[0].set_requires_grad(false);
    list[1]->parameters()[1].set_requires_grad(false);
    handle = thaw::on_output_gradient(list, "*", nothing);
    list[0]
        ->as<thaw::nn::Linear>()
        ->forward(list[1]->as<thaw::nn::Linear>()->forward(torch::ones({2})))
        .sum()
        .backward();
    cause = "no backward has reached";
  }
  SECTION("one of two that a cast bypasses") {
    handle = thaw::on_output(list, "*", nothing);
    list[0]->as<thaw::nn::Linear>()->forward(
        list->at<torch::nn::LinearImpl>(1).forward(torch::ones({2})));
    cause = "bypasses hooks";
  }
  CHECK_FAILS(handle.check_fired(), cause);
  handle.remove();
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], thaw::testing::ContainsSubstring(R"(the hook on "1" never ran)"));
}

}  // namespace exactness_tests
