// Hooks that change the tensors of stock layers, against the same changes written around the call.
#include <thaw/core/autocast.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hooks.h>
#include <thaw/recompute/recompute.h>

#include "support/testing.h"

namespace {

namespace stock = torch::nn;
using thaw::Call;
using thaw::Tensors;
using torch::Tensor;

Tensor change_input(const Tensor& x) { return x.is_floating_point() ? x.square() : (x + 1) % 5; }
Tensor change_output(const Tensor& y) { return y * y.sin(); }

/// `call(layer, x)` gives the layer's first output.
template <class Layer, class Forward>
void check_edits(Layer layer, const Tensor& values, const Forward& call) {
  INFO(layer << " on " << values.sizes());
  const Tensor x = values.detach().requires_grad_(values.is_floating_point());
  const auto with_gradients = [&](const Layer& used, const Tensor& y) {
    Tensors leaves = used->parameters();
    if (x.requires_grad()) leaves.push_back(x);
    Tensors all = torch::autograd::grad({y.cos().sum()}, leaves);
    all.push_back(y);
    for (const auto& buffer : used->buffers()) all.push_back(buffer);
    return all;
  };
  const Layer twin(std::dynamic_pointer_cast<typename Layer::ContainedType>(layer->clone()));
  const Tensors expected = with_gradients(twin, change_output(call(twin, change_input(x)) + 1));

  REQUIRE(thaw::hook_routes(layer).at(0).route == thaw::HookRoute::observer);
  const auto before =
      thaw::on_input(layer, "", [](const Call&, Tensor t) { return change_input(t); });
  const auto after =
      thaw::on_output(layer, "", [](const Call&, Tensor t) { return change_output(t); });
  const auto around = thaw::around(layer, "", [](const Call& given, const thaw::Next& next) {
    Tensors outputs = next(given.inputs());
    outputs[0] = outputs[0] + 1;
    return outputs;
  });
  const Tensors actual = with_gradients(layer, call(layer, x));
  for (size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-5);
}

template <class Layer>
void check_edits(Layer layer, const Tensor& x) {
  check_edits(std::move(layer), x, [](Layer used, const Tensor& input) {
    auto result = used->forward(input);
    return thaw::detail::collect_tensors(result).front();
  });
}

void check_products() {
  for (const bool bias : {true, false}) {
    for (const auto& shape : std::vector<std::vector<int64_t>>{{4}, {2, 4}, {2, 3, 4}}) {
      check_edits(stock::Linear(stock::LinearOptions(4, 5).bias(bias)), torch::randn(shape));
    }
  }
  check_edits(stock::Conv2d(2, 3, 3), torch::randn({2, 2, 5, 6}));
}

struct Two : stock::Module {
  Tensor forward(const Tensor& x) { return second(first(x).tanh()); }

  stock::Linear first = register_module("first", stock::Linear(4, 4));
  stock::Linear second = register_module("second", stock::Linear(4, 4));
};

}  // namespace

TEST_CASE("hooks change the input and the output of every stock layer that has weights") {
  torch::manual_seed(0);
  const auto line = torch::randn({3, 2, 5}), image = torch::randn({2, 2, 5, 6});
  const auto volume = torch::randn({2, 2, 3, 3, 3});
  const auto ids = torch::randint(5, {2, 3}, torch::kLong);
  check_products();
  check_edits(stock::Bilinear(5, 5, 2), line, [&](auto layer, auto x) { return layer(x, line); });
  check_edits(stock::Conv1d(stock::Conv1dOptions(2, 3, 3).padding(torch::kSame)), line);
  check_edits(stock::Conv3d(2, 3, 2), volume);
  for (const auto& mode : std::vector<stock::Conv2dOptions::padding_mode_t>{
           torch::kReflect, torch::kReplicate, torch::kCircular}) {
    check_edits(stock::Conv2d(stock::Conv2dOptions(2, 3, 3).padding({1, 2}).padding_mode(mode)),
                image);
  }
  check_edits(stock::ConvTranspose1d(2, 3, 2), line);
  check_edits(stock::ConvTranspose2d(2, 3, 2), image);
  check_edits(stock::ConvTranspose3d(2, 3, 2), volume);
  check_edits(stock::Embedding(5, 3), ids);
  check_edits(stock::Embedding(stock::EmbeddingOptions(5, 3).max_norm(0.5)), ids);
  check_edits(stock::EmbeddingBag(5, 3), ids);
  check_edits(stock::BatchNorm1d(2), line);
  check_edits(stock::BatchNorm2d(stock::BatchNorm2dOptions(2).affine(false)), image);
  check_edits(stock::BatchNorm3d(2), volume);
  check_edits(stock::InstanceNorm1d(stock::InstanceNorm1dOptions(2).affine(true)), line);
  check_edits(stock::InstanceNorm2d(stock::InstanceNorm2dOptions(2).track_running_stats(true)),
              image);
  check_edits(stock::LayerNorm(stock::LayerNormOptions({6})), image);
  check_edits(stock::GroupNorm(1, 2), image);
  check_edits(stock::PReLU(), image);
  check_edits(stock::LSTM(stock::LSTMOptions(5, 4).num_layers(2).bidirectional(true)), line);
  check_edits(stock::GRU(stock::GRUOptions(5, 4).batch_first(true)), line);
  check_edits(stock::RNN(stock::RNNOptions(5, 4).nonlinearity(torch::kReLU)), line);
  check_edits(stock::RNN(5, 4), line);
  check_edits(stock::LSTMCell(5, 4), line[0]);
  check_edits(stock::GRUCell(5, 4), line[0]);
  check_edits(stock::RNNCell(5, 4), line[0]);
  const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
  check_products();
}

TEST_CASE("a hook on a stock Linear may change shapes and dtypes, or skip it") {
  stock::Linear layer(4, 5);
  const auto x = GENERATE(true, false) ? torch::randn({2, 3, 8}, torch::kDouble)
                                       : torch::randn({3, 8}, torch::kDouble);
  const auto fit = [](const Tensor& t) { return t.narrow(-1, 0, 4).to(torch::kFloat); };
  const auto expected = layer(fit(x)).sum(0).to(torch::kDouble);
  {
    const auto before = thaw::on_input(layer, "", [&](const Call&, Tensor t) { return fit(t); });
    const auto after = thaw::on_output(
        layer, "", [](const Call&, Tensor y) { return y.sum(0).to(torch::kDouble); });
    CHECK_SAME(layer(x), expected);
  }
  const auto looks = thaw::on_output(layer, "", [](const Call&, const Tensor&) {});
  CHECK_THROWS_AS(layer(x), c10::Error);
  const auto skip =
      thaw::around(layer, "", [](const Call& call, const thaw::Next&) { return call.inputs(); });
  CHECK_SAME(layer(x), x);
}

TEST_CASE("a hook changes the states of a stock LSTM") {
  stock::LSTM lstm(3, 2);
  const auto x = torch::randn({4, 1, 3}), state = torch::ones({1, 1, 2});
  const auto [output, last] = lstm(x, std::tuple(state * 0, state));
  const auto before =
      thaw::on_input(lstm, "", [](const Call&, Tensor c) { return c + 1; }, {.index = 2});
  const auto after =
      thaw::on_output(lstm, "", [](const Call&, Tensor h) { return -h; }, {.index = 1});
  const auto [edited, edited_last] = lstm(x);
  CHECK_SAME(edited, output);
  CHECK_SAME(std::get<0>(edited_last), -std::get<0>(last));
}

TEST_CASE("a hook changes the output of stock attention, and is refused its input") {
  const int64_t width = GENERATE(4, 6);
  stock::MultiheadAttention attention(
      stock::MultiheadAttentionOptions(4, 2).kdim(width).vdim(width));
  const auto x = torch::randn({3, 2, 4}), memory = torch::randn({5, 2, width});
  const auto expected = (std::get<0>(attention(x, memory, memory)) + 1) * 2;
  const auto outer = thaw::on_output(attention, "", [](const Call&, Tensor y) { return y * 2; });
  const auto inner =
      thaw::on_output(attention, "out_proj", [](const Call&, Tensor y) { return y + 1; });
  CHECK_SAME(std::get<0>(attention(x, memory, memory)), expected);
  CHECK_FAILS(thaw::on_input(attention, "", [](const Call&, Tensor t) { return t; }),
              "can change its output but not its input");
}

TEST_CASE("a use of a stock layer's weight without its bias is not its call") {
  Two model;
  const auto x = torch::randn({2, 3, 4});
  const auto expected = x.matmul(model.first->weight.t());
  const auto handle = thaw::on_output(model, "first", [](const Call&, Tensor y) { return y * 0; });
  CHECK_SAME(stock::functional::linear(x, model.first->weight), expected);
  CHECK_SAME(x.matmul(model.first->weight.t()).add_(model.second->bias),
             expected + model.second->bias);
  CHECK_SAME(model.first(x), x * 0);
}

TEST_CASE("a hook that calls its own stock layer gets it without hooks, and others with theirs") {
  Two model;
  const auto x = torch::randn({2, 4});
  const auto expected = model.second(model.first(model.first(x))) * 3;
  const auto first = thaw::on_output(
      model, "first", [&](const Call&, Tensor y) { return model.second(model.first(y)); });
  const auto second = thaw::on_output(model, "second", [](const Call&, Tensor y) { return y * 3; });
  CHECK_SAME(model.first(x), expected);
}

TEST_CASE("a recomputed block replays the edits of its stock layers after they are removed") {
  Two model;
  const auto x = GENERATE(true, false) ? torch::randn({2, 3, 4}) : torch::randn({2, 4});
  const auto gradient = [&](bool recomputes) {
    Tensor y;
    {
      const auto before =
          thaw::on_input(model, "second", [](const Call&, Tensor t) { return t.exp(); });
      const auto after =
          thaw::on_output(model, "first", [](const Call&, Tensor t) { return t.sin(); });
      const auto block = [&](const Tensor& input) { return model.forward(input); };
      y = recomputes ? thaw::recompute(block, x) : block(x);
    }
    return torch::autograd::grad({y.sum()}, {model.first->weight})[0];
  };
  const auto expected = gradient(false);
  CHECK_SAME(gradient(true), expected);
  const auto each = thaw::recompute_modules(model, "*");
  CHECK_SAME(gradient(false), expected);
}

TEST_CASE("a stock layer is a stage of the frozen cache") {
  const thaw::testing::LogCapture log;
  Two model;
  const auto frozen = thaw::freeze(model, "first");
  thaw::FrozenCache cache(model, "first");
  const auto x = GENERATE(true, false) ? torch::randn({5, 3, 4}) : torch::randn({5, 4});
  for (int epoch = 0; epoch < 2; ++epoch) {
    CHECK_CLOSE(cache.run(torch::arange(5), [&] { return model.forward(x); }), model.forward(x),
                1e-6);
  }
  CHECK(cache.stats().hits == 5);
  CHECK(log.lines.empty());
}

TEST_CASE("stock attention is no stage of the frozen cache") {
  const stock::MultiheadAttention attention(4, 2);
  const auto frozen = thaw::freeze(attention);
  thaw::FrozenCache cache(attention, "");
  CHECK_FAILS(cache.run(torch::arange(2), [] {}), "no hook can skip the stage");
}

TEST_CASE("a hook that could not fire says so") {
  const thaw::testing::LogCapture log;
  Two model;
  const auto x = torch::randn({2, 4});
  const auto edit = [](const Call&, Tensor y) { return y * 2; };
  thaw::HookHandle handle;
  SECTION("on another thread") {
    handle = thaw::on_output(model, "first", edit);
    std::thread([&] { model.forward(x); }).join();
  }
  SECTION("after its layer was given other weights") {
    handle = thaw::on_output(model, "first", edit);
    model.forward(x);
    model.first->weight = torch::ones({4, 4});
  }
  SECTION("after the InferenceMode that it was added in") {
    const c10::InferenceMode mode;
    handle = thaw::on_output(model, "first", edit);
    model.forward(x);
  }
  CHECK_FAILS(handle.check_fired(), "A stock layer is seen only");
  handle.remove();
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], thaw::testing::ContainsSubstring("the hook on \"first\""));
}
