#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>

#include "support/testing.h"

namespace {

using thaw::Call;
using thaw::Tensors;
using torch::Tensor;

struct BlockImpl : torch::nn::Cloneable<BlockImpl> {
  BlockImpl() { BlockImpl::reset(); }
  void reset() override {
    fc = register_module("fc", thaw::nn::Linear(3, 3));
    middle = register_module("middle", thaw::nn::HookPoint());
  }
  Tensor forward(const Tensor& x, double scale = 1.0) { return middle(fc(x) * scale).tanh(); }

  thaw::nn::Linear fc{nullptr};
  thaw::nn::HookPoint middle{nullptr};
};
THAW_MODULE(Block);

struct Detections {
  Tensor boxes;
  std::string note;
  std::vector<Tensor> masks;
};

}  // namespace

template <>
struct thaw::HookFields<Detections> {
  static auto of(Detections& d) { return std::tie(d.boxes, d.masks); }
};

namespace {

struct DetectorImpl : torch::nn::Module {
  Detections forward(const Detections& in, int& calls) const {
    ++calls;
    return {in.boxes + 1, "found " + in.note, {in.boxes * 2, in.boxes * 3}};
  }
};
THAW_MODULE(Detector);

struct OverloadedImpl : torch::nn::Module {
  Tensor forward(const Tensor& x) { return x + 1; }
  template <class T>
  Tensor forward(const Tensor& x, T y) {
    return x + y;
  }
};
THAW_MODULE_WITH_SIGNATURE(Overloaded, Tensor(const Tensor&, int));

struct DoubledImpl : thaw::nn::LinearImpl {
  DoubledImpl() : thaw::nn::LinearImpl(3, 3) {}
  Tensor forward(const Tensor& x) { return thaw::nn::LinearImpl::forward(x) * 2; }
};
THAW_MODULE(Doubled);

struct SinkImpl : torch::nn::Module {
  void forward(const Tensor& x, std::unique_ptr<int> n) { last = x * *n; }
  Tensor last;
};
THAW_MODULE(Sink);

Tensor sample() {
  torch::manual_seed(1);
  return torch::randn({2, 3});
}

}  // namespace

TEST_CASE("hooks look at and replace inputs and outputs") {
  Block block;
  const auto x = sample();
  const auto plain = block(x);
  const auto expected = (block->fc(x + 1) * 2).tanh();
  auto before = thaw::on_input(block, "fc", [](const Call&, Tensor in) { return in + 1; });
  auto after = thaw::on_output(block, "middle", [](const Call&, Tensor y) { return y * 2; });
  auto look = thaw::on_output(block, "fc", [&](const Call& call, const Tensor& y) {
    CHECK(call.name() == "fc");
    CHECK(&call.module() == block->fc.get());
    CHECK_SAME(y, torch::linear(call.input(0), block->fc->weight, block->fc->bias));
    CHECK_FAILS(call.input(1), "shows 1");
  });
  CHECK_SAME(block(x), expected);
  CHECK_NOTHROW(look.check_fired());
  before.remove();
  after = {};
  CHECK_SAME(block(x), plain);
}

TEST_CASE("hooks run in the order added, unless one asks to go first") {
  Block block;
  std::string order;
  const auto note = [&](char c) { return [&order, c](const Call&, const Tensor&) { order += c; }; };
  const auto wrap = [&](char c) {
    return [&order, c](const Call& call, const thaw::Next& next) {
      order += c;
      return next(call.inputs());
    };
  };
  const std::array handles = {thaw::on_output(block, "", note('y')),
                              thaw::on_output(block, "", note('z')),
                              thaw::on_output(block, "", note('x'), {.prepend = true}),
                              thaw::around(block, "", wrap('n')),
                              thaw::around(block, "", wrap('m'), {.prepend = true}),
                              thaw::on_input(block, "", note('a'))};
  block(sample());
  CHECK(order == "amnxyz");
}

TEST_CASE("an around-hook skips the module, or calls it its own way, now or later") {
  Block block;
  const auto x = sample();
  const auto twice = block(block(x, 3.0), 3.0);
  std::optional<thaw::Next> kept;
  auto handle = thaw::around(block, "", [&](const Call& call, const thaw::Next& next) {
    kept = next;
    return next(next(call.inputs()));
  });
  CHECK_SAME(block(x, 3.0), twice);
  handle =
      thaw::around(block, "", [](const Call& call, const thaw::Next&) { return call.inputs(); });
  CHECK_SAME(block(x), x);
  handle = thaw::around(block, "", [](const Call&, const thaw::Next&) { return Tensors(); });
  CHECK_FAILS(block(x), "the model returns 1 tensor, but its hooks gave 0");
  block = nullptr;
  CHECK_SAME((*kept)((*kept)({x}))[0], twice);
}

TEST_CASE("a gradient hook sees and replaces the gradient from before an in-place change") {
  thaw::nn::Sequential net(thaw::nn::Linear(3, 4),
                           thaw::nn::Flatten(torch::nn::FlattenOptions().start_dim(0)),
                           thaw::nn::ReLU(true));
  const auto x = sample();
  const auto weight = net->parameters()[0];
  const auto output = net->forward(x);
  const auto plain = torch::autograd::grad({output.sum()}, {weight})[0];
  Tensor seen;
  const auto handle = thaw::on_output_gradient(net, "1", [&](const Call&, const Tensor& gradient) {
    seen = gradient;
    return gradient * -2;
  });
  CHECK_SAME(torch::autograd::grad({net->forward(x).sum()}, {weight})[0], plain * -2);
  CHECK_SAME(seen, output > 0);
}

TEST_CASE("a gradient hook on a tensor that is only passed on sees that use alone") {
  thaw::nn::HookPoint point;
  const auto x = sample().requires_grad_();
  const auto handle =
      thaw::on_output_gradient(point, "", [](const Call&, const Tensor& g) { return g * 0; });
  (point(x) + x).sum().backward();
  CHECK_SAME(x.grad(), torch::ones_like(x));
}

TEST_CASE("hooks see through tuples, defaults and optionals") {
  thaw::nn::LSTM lstm(3, 5);
  const auto x = sample().unsqueeze(1);
  std::vector<size_t> counts;
  const auto count = thaw::on_output(lstm, "", [&](const Call& call, const Tensors& outputs) {
    counts.insert(counts.end(), {call.inputs().size(), outputs.size()});
  });
  const auto zero_cell =
      thaw::on_output(lstm, "", [](const Call&, const Tensor& c) { return c * 0; }, {.index = 2});
  const auto [y, state] = lstm->forward(x);
  lstm(x, state);
  lstm.ptr()->forward(x, {});
  CHECK(counts == std::vector<size_t>{1, 3, 3, 3, 1, 3});
  CHECK_SAME(std::get<1>(state), torch::zeros({1, 1, 5}));
  const auto beyond = thaw::on_output(lstm, "", [](const Call&, const Tensor&) {}, {.index = 3});
  CHECK_FAILS(lstm(x), "tensor 3 was asked for, but the model returns 3");
}

TEST_CASE("hooks see into a struct with HookFields and leave the rest of the call alone") {
  const Detector detector;
  const auto x = sample();
  const auto in =
      thaw::on_input(detector, "", [](const Call&, const Tensor& boxes) { return -boxes; });
  const auto out = thaw::on_output(detector, "", [](const Call&, const Tensors& all) {
    return Tensors{Tensor(), all[2], all[1]};
  });
  int calls = 0;
  const auto result = detector->forward({.boxes = x, .note = "cats"}, calls);
  CHECK(calls == 1);
  CHECK(result.note == "found cats");
  CHECK_SAME(result.boxes, 1 - x);
  CHECK_SAME(result.masks[0], x * -3);
}

TEST_CASE("unusual forwards are hookable") {
  const auto x = sample();
  const auto negate = [](const Call&, const Tensor& t) { return -t; };
  Overloaded overloaded;
  Doubled doubled;
  Sink sink;
  const auto plain = doubled(x);
  const std::array handles = {thaw::on_output(overloaded, "", negate),
                              thaw::on_output(doubled, "", negate),
                              thaw::on_input(sink, "", negate)};
  CHECK_SAME(overloaded(x, 2), -(x + 2));
  CHECK_SAME(doubled(x), -plain);
  sink(x, std::make_unique<int>(3));
  CHECK_SAME(sink->last, x * -3);
}

TEST_CASE("a hook may remove itself or another, or throw") {
  Block block;
  const auto x = sample();
  const auto plain = block(x);
  std::string order;
  thaw::HookHandle first;
  thaw::HookHandle second;
  first = thaw::on_output(block, "fc", [&](const Call&, const Tensor&) {
    first.remove();
    second.remove();
    order += 'a';
  });
  second = thaw::on_output(block, "fc", [&](const Call&, const Tensor&) { order += 'b'; });
  const auto third = thaw::on_output(block, "fc", [&](const Call&, const Tensor&) {
    order += 'c';
    if (order.size() == 2) throw std::logic_error("mine");
  });
  CHECK_THROWS_AS(block(x), std::logic_error);
  CHECK_SAME(block(x), plain);
  CHECK(order == "acc");
}

TEST_CASE("a clone is hookable and has no hooks") {
  Block block;
  const auto x = sample();
  const auto plain = block(x);
  const auto zero = [](const Call&, const Tensor& y) { return y * 0; };
  const auto handle = thaw::on_output(block, "**", zero);
  const auto clone = block->clone();
  CHECK_SAME(clone->as<Block>()->forward(x), plain);
  const auto again = thaw::on_output(clone, "fc", zero);
  CHECK_SAME(clone->as<Block>()->forward(x), x * 0);
}

TEST_CASE("blocks called out of a ModuleList fire, or the cast is named") {
  torch::nn::ModuleList list((Block()));
  thaw::testing::LogCapture log;
  int calls = 0;
  const auto count = [&](const Call&, const Tensor&) { ++calls; };
  auto handle = thaw::on_output(list, "*", count);
  list->at<BlockImpl>(0).forward(sample());
  CHECK_FAILS(handle.check_fired(), "list->at<BlockImpl>(i).forward(x), bypasses hooks");
  handle = thaw::on_output(list, "*", count);
  CHECK(log.lines.size() == 1);
  list[0]->as<Block>()->forward(sample());
  list->at<Block::Impl>(0).forward(sample());
  CHECK(calls == 2);
  CHECK_FAILS(thaw::on_output(list, "", count), "has no forward");
}

TEST_CASE("hooks come and go while another thread runs the module") {
  Block block;
  const auto x = sample();
  const auto plain = block(x);
  std::atomic<int> wrong = 0;
  std::jthread runner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) wrong += block(x).equal(plain) ? 0 : 1;
  });
  for (int i = 0; i < 200; ++i) {
    const auto handle =
        thaw::on_output(block, "**", [](const Call&, const Tensor& y) { return y * 1; });
  }
  runner = {};
  CHECK(wrong == 0);
}
