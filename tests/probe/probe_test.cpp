#include <thaw/hooks/nn.h>
#include <thaw/probe/probe.h>

#include "support/testing.h"

namespace {

template <class Linear>
struct Tower : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x, int repeats = 1) {
    x = layer1(x).relu_();
    for (int i = 0; i < repeats; ++i) x = layer2(x).tanh();
    return layer3(x);
  }

  Linear layer1 = register_module("layer1", Linear(4, 16));
  Linear layer2 = register_module("layer2", Linear(16, 16));
  Linear layer3 = register_module("layer3", Linear(16, 2));
};

using PlainTower = Tower<torch::nn::Linear>;
using HookableTowerImpl = Tower<thaw::nn::Linear>;
THAW_MODULE(HookableTower);

torch::Tensor batch(uint64_t seed = 0) {
  torch::manual_seed(seed);
  return torch::randn({3, 5, 4});
}

/// Runs `check` on a model of stock layers and on a hookable one.
template <class Check>
void on_both_towers(Check check) {
  PlainTower plain;
  check(plain);
  check(*HookableTower());
}

}  // namespace

TEST_CASE("modules are named by list, alias or pattern") {
  using Names = std::vector<std::string>;
  PlainTower model;
  CHECK(thaw::probe(model, {"layer1", "layer3"}).names() == Names{"layer1", "layer3"});
  CHECK(thaw::probe(model, {"layer1"}).names() == Names{"layer1"});
  CHECK(thaw::probe(model, {{"early", "layer1"}}).names() == Names{"early"});
  CHECK(thaw::probe(model, {{"early", "layer1"}, {"late", "layer3"}}).names() ==
        Names{"early", "late"});
  CHECK(thaw::probe(model, "layer*, !layer2").names() == Names{"layer1", "layer3"});
  CHECK_FAILS(thaw::probe(model, {{"all", "layer*"}}), "needs one module");
  CHECK_FAILS(thaw::probe(model, {{"a", "layer1"}, {"a", "layer2"}}), "given to two modules");
  CHECK_FAILS(thaw::probe(model, {"layer1", "layers3"}), R"(Did you mean "layer3"?)");
  CHECK_FAILS(thaw::probe(model, {"layer1", ""}), "THAW_MODULE(Tower)");
  CHECK_FALSE(at::hasThreadLocalCallbacks());
  CHECK_FAILS(thaw::probe(model, "layer1")["layer1"], "has not run");
  CHECK_FAILS(thaw::probe(model, "layer1")["layer2"], "is not probed");
}

TEST_CASE("a capture is from before an in-place ReLU, and is on the graph") {
  on_both_towers([](auto& model) {
    const auto expected = model.layer1(batch());
    const auto plain = model.forward(batch());
    auto probe = thaw::probe(model, {"layer1", "layer3"});
    const auto y = model.forward(batch());
    CHECK_SAME(y, plain);
    CHECK_SAME(probe["layer1"], expected);
    CHECK_SAME(torch::autograd::grad({y.sum() * 3}, {probe["layer3"]})[0], torch::full_like(y, 3));
    probe["layer1"].sum().backward();
    CHECK_SAME(model.layer1->bias.grad(), torch::full({16}, 15));
  });
}

TEST_CASE("captures can be inputs, detached or reduced, with gradients") {
  on_both_towers([](auto& model) {
    const auto before = model.layer1(batch()).detach().requires_grad_();
    model.layer3(model.layer2(before.relu()).tanh()).sum().backward();
    const auto mean = [](const torch::Tensor& t) { return t.square().mean(1); };
    auto inputs = thaw::probe(model, "layer2", {.inputs = true, .detach = true});
    auto reduced = thaw::probe(model, "layer1", {.reduce = mean, .gradients = true});
    const auto y = model.forward(batch());
    CHECK_SAME(inputs["layer2"], before.relu());
    CHECK_FALSE(inputs["layer2"].requires_grad());
    CHECK_SAME(reduced["layer1"], mean(before));
    CHECK_FAILS(reduced.gradient("layer1"), "no backward has reached");
    CHECK_NOTHROW(reduced["layer1"].sum().backward({}, /*retain_graph=*/true));
    y.sum().backward();
    CHECK_CLOSE(reduced.gradient("layer1"), before.grad(), 1e-6);
    CHECK_FAILS(inputs.gradient("layer2"), ".gradients = true");
  });
}

TEST_CASE("every call in a forward is kept, where the forward's start is known") {
  HookableTower hookable;
  auto marked = thaw::probe(hookable, "layer2");
  hookable(batch(), 2);
  hookable(batch(), 3);
  CHECK(marked.calls("layer2").size() == 3);
  CHECK_FAILS(marked["layer2"], "ran 3 times");
  hookable(batch(), 0);
  CHECK_FAILS(marked["layer2"], "has not run");

  PlainTower plain;
  auto probe = thaw::probe(plain, "layer2");
  const auto whole = probe.run([&] { plain.forward(batch(), 2); });
  plain.forward(batch(), 2);
  CHECK(whole.calls("layer2").size() == 2);
  CHECK_SAME(probe["layer2"], whole.calls("layer2")[1]);
  CHECK_FAILS(probe.calls("layer2"), "Probe::run");
}

TEST_CASE("a forward frees the captures of the one before") {
  on_both_towers([](auto& model) {
    auto probe = thaw::probe(model, "layer*", {.gradients = true});
    model.forward(batch());
    const auto storage = probe["layer2"].storage().getWeakStorageImpl();
    CHECK_FALSE(storage.expired());
    model.forward(batch());
    CHECK(storage.expired());
    probe.clear();
    CHECK_FALSE(probe.latest().contains("layer2"));
  });
}

TEST_CASE("a hookable forward stops after the last probed module, and later ones are whole") {
  HookableTower model;
  auto probe = thaw::probe(model, {"layer2", "layer1"});
  auto last = thaw::probe(model, "layer3");
  CHECK(probe.run([&] { model(batch()); }, {.stop_early = true}).contains("layer2"));
  CHECK_FALSE(last.latest().contains("layer3"));
  const auto y = model(batch());
  CHECK_SAME(last["layer3"], y);
}

TEST_CASE("probes and names share a layer, and may be removed at any time") {
  auto model = std::make_shared<PlainTower>();
  auto first = thaw::probe(model, {{"a", "layer3"}, {"b", "layer3"}});
  auto second = thaw::probe(model, "layer3");
  const auto y = model->forward(batch());
  CHECK_SAME(first["a"], y);
  CHECK_SAME(first["b"], y);
  first.remove();
  first.remove();
  const auto later = model->forward(batch(1));
  CHECK_SAME(first["a"], y);
  model.reset();
  second.remove();
  CHECK_SAME(second["layer3"], later);
}

TEST_CASE("threads that share a model see only their own activations") {
  on_both_towers([](auto& model) {
    auto probe = thaw::probe(model, "layer3");
    std::atomic<int> right = 0;
    const auto work = [&](const torch::Tensor& x) {
      for (int i = 0; i < 50; ++i) {
        torch::Tensor y;
        probe.run([&] { y = model.forward(x); });
        right += probe["layer3"].equal(y) ? 1 : 0;
      }
    };
    {
      const std::jthread one(work, batch(1));
      const std::jthread two(work, batch(2));
    }
    CHECK(right == 100);
    CHECK_FAILS(probe["layer3"], "has not run in this thread");
  });
}
