#include <thaw/analysis/eigen.h>

#include "manual/setting.h"
#include "resnet/resnet.h"

using namespace thaw::testing;

#include "hooks/2.inc"

struct Detections {
  torch::Tensor boxes, masks;
};
struct OverloadedImpl : torch::nn::Module {
  Detections forward(const torch::Tensor& x) { return {x, x}; }
  torch::Tensor forward(const torch::Tensor& x, int times) { return x * times; }
};

#include "hooks/3.inc"

namespace {

struct Stack : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return layer3(layer3(layer1(x))); }

  torch::nn::Linear layer1 = register_module("layer1", torch::nn::Linear(4, 4));
  torch::nn::Linear layer3 = register_module("layer3", torch::nn::Linear(4, 4));
};

}  // namespace

TEST_CASE_METHOD(Page, "hooks.md") {
  Net model;
  const auto x = torch::randn({3, 4});
  const auto plain = model->forward(x);
#include "hooks/1.inc"
  CHECK_SAME(model->forward(x), plain);

  const auto zero = [](const thaw::Call&, torch::Tensor y) { return y * 0; };
  Block block;
  handle = thaw::on_output(block, "middle", zero);
  CHECK_SAME(block(torch::ones(3)), torch::zeros(3));
  Overloaded overloaded;
  handle = thaw::on_output(overloaded, "", zero);
  CHECK_SAME(overloaded(x, 2), x * 0);
}

TEST_CASE_METHOD(Page, "probes.md") {
  SECTION("by name") {
    Stack model;
    const auto x = torch::randn({3, 4});
    const auto task_loss = [](const torch::Tensor& y) { return y.sum(); };
#include "probes/1.inc"
    CHECK(loss.requires_grad());
#include "probes/3.inc"
    CHECK_SAME(early, model.layer1(x));
    CHECK(all.size() == 2);
  }
  SECTION("reduced") {
    auto model = thaw::text::load_encoder(fixture("models/tiny-bert"));
#include "probes/2.inc"
    const auto output = model->forward({torch::tensor({{5, 6, 7}})});
    CHECK_SAME(probe["encoder.layer.2"], output.last_hidden_state.select(1, 0));
  }
}

TEST_CASE_METHOD(Page, "inspect.md") {
  Stack model;
  SECTION("the summary") {
    const auto ids = torch::randn({3, 4});
#include "inspect/1.inc"
    CHECK_THAT(printed(), ContainsSubstring("[3, 4] (2 calls)"));
  }
  SECTION("the guard") {
    const auto x = torch::randn({3, 4});
    model.layer3->bias.detach().fill_(NAN);
    const auto step = [&] {
#include "inspect/2.inc"
    };
    CHECK_FAILS(step(), "the output of \"layer3\"");
  }
  SECTION("the analysis") {
    resnet::ResNet18 model(2), pretrained(2);
    const struct {
      torch::Tensor images = torch::randn({4, 3, 8, 8}), labels = torch::tensor({0, 1, 0, 1});
    } batch;
#include "inspect/3.inc"
    CHECK(analysis.results().size() == 4);
  }
}

TEST_CASE_METHOD(Page, "analysis.md") {
  struct Batch {
    torch::Tensor features, labels, other_features;
  };
  const auto features = torch::tensor({{1.0, 0.0, 0.0}, {0.0, 1.0, 0.0}});
  const std::vector<Batch> batches(3, {features, torch::tensor({0, 1}), 2 * features});
  const auto held_out = features.flip(0);
#include "analysis/1.inc"
  CHECK(dead_units.equal(torch::tensor({false, false, true})));
  CHECK_SAME(predicted, torch::tensor({1, 0}));
  CHECK(similarity == Catch::Approx(1));

  const auto tensor = torch::zeros({2, 3}, torch::kFloat64);
#include "analysis/2.inc"
  CHECK_SAME(tensor, torch::tensor({{1, 1, 7}, {0, 0, 8}}).to(torch::kFloat64));
}

TEST_CASE_METHOD(Page, "resnet.md") {
  resnet::ResNet18 model(3);
  model.eval();
  const auto image = torch::randn({3, 64, 64});
  const std::string layer = "layer4";
  const int64_t explained = 1, tenth = 20;
#include "resnet/1.inc"
  CHECK(heat.sizes() == torch::IntArrayRef{2, 2});
#include "resnet/2.inc"
  freezer.apply(tenth);
  CHECK(model.layer4->parameters()[0].requires_grad());
  CHECK_FALSE(model.layer3->parameters()[0].requires_grad());
}
