#include <thaw/core/autocast.h>
#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>
#include <thaw/probe/probe.h>

#include "compat/interceptor.h"
#include "support/testing.h"

namespace {

namespace stock = torch::nn;
using torch::Tensor;

template <class Layer>
void check_observed(Layer layer, const Tensor& x) {
  INFO(layer << " on " << x.sizes());
  stock::Module parent;
  parent.register_module("layer", layer);
  REQUIRE(thaw::hook_routes(parent).at(1).route == thaw::HookRoute::observer);
  auto outputs = thaw::probe(parent, "layer");
  auto inputs = thaw::probe(parent, "layer", {.inputs = true});
  Tensor y;
  CHECK(outputs.run([&] { y = layer(x); }).calls("layer").size() == 1);
  CHECK_SAME(outputs["layer"], y);
  CHECK_SAME(inputs["layer"], x);
}

void check_every_layer() {
  torch::manual_seed(0);
  for (const bool bias : {true, false}) {
    for (const auto& shape :
         std::vector<std::vector<int64_t>>{{4}, {2, 4}, {2, 3, 4}, {2, 1, 3, 4}}) {
      check_observed(stock::Linear(stock::LinearOptions(4, 5).bias(bias)), torch::randn(shape));
    }
    check_observed(stock::Conv1d(stock::Conv1dOptions(2, 3, 2).bias(bias)),
                   torch::randn({2, 2, 5}));
    check_observed(stock::BatchNorm1d(stock::BatchNorm1dOptions(2).affine(bias)),
                   torch::randn({4, 2}));
  }
  const auto image = torch::randn({2, 2, 5, 6});
  const auto volume = torch::randn({2, 2, 3, 3, 3});
  check_observed(stock::Conv2d(2, 3, 3), image);
  check_observed(stock::Conv2d(2, 3, 3), image[0]);
  check_observed(
      stock::Conv2d(stock::Conv2dOptions(2, 3, 3).padding({1, 2}).padding_mode(torch::kReflect)),
      image);
  check_observed(
      stock::Conv2d(
          stock::Conv2dOptions(2, 3, {2, 3}).padding(torch::kSame).padding_mode(torch::kCircular)),
      image);
  check_observed(stock::Conv3d(2, 3, 2), volume);
  check_observed(stock::ConvTranspose1d(2, 3, 2), torch::randn({2, 2, 5}));
  check_observed(stock::ConvTranspose2d(2, 3, 2), image);
  check_observed(stock::ConvTranspose3d(2, 3, 2), volume);
  check_observed(stock::BatchNorm2d(2), image);
  check_observed(stock::BatchNorm3d(2), volume);
  check_observed(stock::LayerNorm(stock::LayerNormOptions({6})), image);
  check_observed(stock::GroupNorm(1, 2), image);
  check_observed(stock::Embedding(7, 3), torch::randint(7, {2, 3}));
}

struct Mlp : stock::Module {
  Tensor forward(const Tensor& x) {
    auto hidden = first(x).relu_();
    reached_second = true;
    return second(hidden);
  }

  stock::Linear first = register_module("first", stock::Linear(4, 4));
  stock::Linear second = register_module("second", stock::Linear(4, 4));
  bool reached_second = false;
};

}  // namespace

TEST_CASE("every stock layer is observed bit for bit") {
  SECTION("with gradients") { check_every_layer(); }
  SECTION("in inference mode") {
    const c10::InferenceMode mode;
    check_every_layer();
  }
  SECTION("under autocast") {
    const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
    check_every_layer();
  }
}

TEST_CASE("stock layers are observed inside a stock transformer layer, but not in backward") {
  stock::TransformerEncoderLayer layer(
      stock::TransformerEncoderLayerOptions(8, 2).dim_feedforward(6).dropout(0));
  auto probe = thaw::probe(layer, {"norm1", "linear1", "norm2"});
  Tensor y;
  const auto seen = probe.run([&] {
    y = layer(torch::randn({3, 2, 8}));
    y.sum().backward();
  });
  CHECK_SAME(seen["norm2"], y);
  CHECK_SAME(seen["linear1"], layer->linear1(seen["norm1"]));
}

TEST_CASE("tied weights are told apart by operator and bias, or refused") {
  stock::Module model;
  auto embedding = model.register_module("embedding", stock::Embedding(5, 4));
  auto head = model.register_module("head", stock::Linear(4, 5));
  auto other = model.register_module("other", stock::Linear(4, 5));
  head->weight = other->weight = embedding->weight;
  auto probe = thaw::probe(model, "*");
  Tensor logits;
  const auto seen = probe.run([&] {
    const auto hidden = embedding->forward(torch::tensor({{1, 2}}));
    logits = head->forward(hidden);
    other->forward(hidden * 2);
  });
  CHECK_SAME(seen["head"], logits);
  CHECK(seen["embedding"].size(-1) == 4);
  other->bias = head->bias;
  CHECK_FAILS(thaw::probe(model, "head"), "whose weights another layer of its kind shares");
}

TEST_CASE("a stock layer stays observed through a change of dtype") {
  Mlp model;
  auto probe = thaw::probe(model, "second");
  model.to(torch::kFloat64);
  const auto y = model.forward(torch::randn({2, 4}, torch::kFloat64));
  CHECK_SAME(probe["second"], y);
  probe.remove();
  CHECK_FALSE(thaw::detail::Chain::capture().is_on);
}

TEST_CASE("a forward of stock layers stops at the next operator") {
  Mlp model;
  const auto x = torch::randn({2, 4});
  const auto expected = model.first(x);
  auto early = thaw::probe(model, "first");
  CHECK_SAME(early.run([&] { model.forward(x); }, {.stop_early = true})["first"], expected);
  CHECK_FALSE(model.reached_second);
  auto late = thaw::probe(model, "second");
  const auto seen = late.run([&] { model.forward(x); }, {.stop_early = true});
  CHECK_SAME(seen["second"], model.forward(x));
}

TEST_CASE("the exception of a hook on a stock layer ends the forward") {
  Mlp model;
  const auto handle = thaw::on_output(
      model, "first", [](const thaw::Call&, const Tensor&) { throw std::domain_error("mine"); });
  CHECK_THROWS_AS(model.forward(torch::randn({2, 4})), std::domain_error);
  CHECK_THROWS_AS(model.forward(torch::randn({2, 3, 4})), std::domain_error);
  CHECK_FALSE(model.reached_second);
}

TEST_CASE("probes see the attention of a stock or a hookable transformer layer") {
  const auto check = [](auto layer) {
    const auto x = torch::randn({3, 2, 8}), memory = torch::randn({4, 2, 8});
    auto outputs = thaw::probe(layer, {"self_attn", "multihead_attn", "norm1"});
    auto inputs = thaw::probe(layer, {"self_attn", "multihead_attn"}, {.inputs = true});
    layer(x, memory);
    const auto seen = outputs.latest();
    CHECK_SAME(inputs["self_attn"], x);
    CHECK_SAME(inputs["multihead_attn"], seen["norm1"]);
    CHECK_SAME(seen["self_attn"], std::get<0>(layer->self_attn(x, x, x)));
    CHECK_SAME(seen["multihead_attn"],
               std::get<0>(layer->multihead_attn(seen["norm1"], memory, memory)));
  };
  const auto options = stock::TransformerDecoderLayerOptions(8, 2).dim_feedforward(6).dropout(0);
  check(stock::TransformerDecoderLayer(options));
  check(thaw::nn::TransformerDecoderLayer(options));
}

TEST_CASE("probes see a stock or a hookable LSTM that is called with a packed sequence") {
  const auto check = [](auto lstm) {
    const auto x = torch::randn({4, 3, 2});
    const auto packed =
        stock::utils::rnn::pack_padded_sequence(x, torch::tensor({2, 4, 1}), false, false);
    auto probe = thaw::probe(lstm, "");
    const auto output = std::get<0>(lstm->forward_with_packed_input(packed));
    CHECK_SAME(probe[""], output.data());
    Tensor padded;
    CHECK(probe.run([&] { padded = std::get<0>(lstm(x)); }).calls("").size() == 1);
    CHECK_SAME(probe[""], padded);
  };
  check(stock::LSTM(2, 3));
  check(thaw::nn::LSTM(2, 3));
}

TEST_CASE("stock layers are observed on a GPU", "[cuda]") {
  const auto gpu = thaw::testing::cuda_device();
  Mlp model;
  model.to(gpu);
  auto probe = thaw::probe(model, "*", {.to_cpu = true, .gradients = true});
  const auto y = model.forward(torch::randn({2, 3, 4}, gpu));
  y.sum().backward();
  CHECK(probe["second"].is_cpu());
  CHECK_SAME(probe["second"], y);
  CHECK_SAME(probe.gradient("second"), torch::ones_like(y));
}
