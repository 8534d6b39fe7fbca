// The cache on models that are not a plain chain of batch-first stages.
#include <thaw/core/tree.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>
#include <thaw/inspect/nan_guard.h>
#include <thaw/probe/probe.h>
#include <thaw/softmax/softmax.h>
#include <thaw/train/recompute.h>

#include "support/testing.h"

namespace cache_flow_tests {

namespace nn = thaw::nn;
using thaw::FrozenCache;
using thaw::Tensors;
using thaw::testing::LogCapture;
using torch::Tensor;

constexpr int64_t examples = 12;
constexpr int64_t batch_size = 6;

/// Compares `cached(ids)` with `plain(ids)` over shuffled epochs. Returns the hits of the last.
int64_t check_epochs(const FrozenCache& cache, const std::function<Tensor(const Tensor&)>& cached,
                     const std::function<Tensor(const Tensor&)>& plain) {
  int64_t before = 0;
  for (int epoch = 0; epoch < 3; ++epoch) {
    before = cache.stats().hits;
    for (const Tensor& ids : torch::randperm(examples).split(batch_size)) {
      CHECK_CLOSE(cached(ids), plain(ids), 1e-5);
    }
  }
  return cache.stats().hits - before;
}

int64_t check_epochs(FrozenCache& cache, const std::function<Tensor(const Tensor&)>& forward) {
  return check_epochs(
      cache, [&](const Tensor& ids) { return cache.run(ids, [&] { return forward(ids); }); },
      forward);
}

/// Takes a second tensor, and does with the two what it is told.
struct StageImpl : torch::nn::Module {
  using Body = std::function<Tensor(const Tensor& x, const Tensor& other)>;
  explicit StageImpl(Body body) : body(std::move(body)) {}

  std::tuple<Tensor, Tensor> forward(const Tensor& x, const Tensor& other, double scale = 1) {
    ++calls;
    const Tensor y = body(fc(x), other) * scale;
    return {y, y.square().mean(-1)};
  }

  Body body;
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(8, 8));
  int calls = 0;
};
THAW_MODULE(Stage);

Tensor squash(const Tensor& x, const Tensor& /*other*/) { return x.tanh(); }

struct Pair : torch::nn::Module {
  explicit Pair(const StageImpl::Body& body = squash)
      : lower(register_module("lower", Stage(body))),
        upper(register_module("upper", Stage(body))) {}

  Tensor chain(const Tensor& x, const Tensor& other = {}) {
    return head(std::get<0>(upper(std::get<0>(lower(x, other)), other)));
  }

  Stage lower, upper;
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
};

struct Fixture {
  Fixture() { torch::manual_seed(0); }
  Tensor plain(const Tensor& ids) { return model.chain(data.index({ids})); }

  const LogCapture log;
  Pair model;
  Tensor data = torch::randn({examples, 6, 8});
  thaw::Freezer frozen = thaw::freeze(model, "lower, upper");
  FrozenCache cache{model, "lower, upper"};
  std::function<Tensor(const Tensor&)> forward = [this](const Tensor& ids) { return plain(ids); };
};

TEST_CASE("a shared tensor that is as long as the batch is not cut into rows") {
  torch::manual_seed(0);
  const bool is_mask = GENERATE(true, false);
  Pair model([&](const Tensor& x, const Tensor& shared) {
    return is_mask ? (x.matmul(x.mT()) + shared).softmax(-1).matmul(x) : (x + shared).tanh();
  });
  const Tensor shared = is_mask ? torch::full({6, 6}, -INFINITY).triu(1) : torch::randn({6, 8});
  const Tensor data = torch::randn({examples, 6, 8});
  const auto frozen = thaw::freeze(model, "lower, upper");
  FrozenCache cache(model, "lower, upper");
  const auto forward = [&](const Tensor& ids) { return model.chain(data.index({ids}), shared); };
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE("sequence-first layers are cached, through run and through compute") {
  torch::manual_seed(0);
  const int64_t length = GENERATE(batch_size, 5);
  nn::TransformerEncoder encoder(nn::TransformerEncoderOptions(
      nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(6), 2));
  const auto frozen = thaw::freeze(encoder);
  const Tensor data = torch::randn({length, examples, 8});
  const Tensor causal = torch::full({length, length}, -INFINITY).triu(1);
  const Tensor padding = torch::arange(length) > torch::randint(length, {examples, 1});
  const auto inputs = [&](const Tensor& ids) {
    return Tensors{data.index_select(1, ids), causal, padding.index({ids})};
  };
  const auto lower = [&](const Tensors& in) { return encoder->forward(in[0], in[1], in[2]); };
  const auto plain = [&](const Tensor& ids) { return lower(inputs(ids)); };

  FrozenCache layers(encoder, "layers.*");
  CHECK(check_epochs(layers, plain) == examples);
  FrozenCache whole(encoder, "");
  const auto computed = [&](const Tensor& ids) { return whole.compute(ids, inputs(ids), lower); };
  CHECK(check_epochs(whole, computed, plain) == examples);
}

TEST_CASE("a U-Net's skip connections are kept") {
  torch::manual_seed(0);
  torch::nn::Module net;
  const auto conv = [&](const char* name, int64_t in, int64_t out) {
    return net.register_module(name, nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)));
  };
  const auto down1 = conv("down1", 1, 6), down2 = conv("down2", 6, 6), down3 = conv("down3", 6, 6);
  const auto up = conv("up", 12, 1);
  const Tensor images = torch::randn({examples, 1, 6, 6});
  const auto frozen = thaw::freeze(net, "down*");
  FrozenCache cache(net, "down*");
  const auto forward = [&](const Tensor& ids) {
    const Tensor fine = down1->forward(images.index({ids})).relu_();
    const Tensor coarse = down3->forward(down2->forward(torch::max_pool2d(fine, 2)));
    return up->forward(torch::cat({fine, torch::upsample_nearest2d(coarse, {6, 6})}, 1));
  };
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE_METHOD(Fixture, "what is read below the cut is kept, and nothing else") {
  CHECK(check_epochs(cache, forward) == examples);
  const int64_t chain_bytes = cache.stats().bytes;
  SECTION("a residual in the parent") {
    forward = [&](const Tensor& ids) {
      Tensor x = data.index({ids});
      x = std::get<0>(model.lower(x, Tensor())) + x;
      return std::get<0>(model.upper(x, Tensor())) + x;
    };
  }
  SECTION("a sum over second outputs") {
    forward = [&](const Tensor& ids) {
      const auto [hidden, first] = model.lower(data.index({ids}), Tensor());
      return first + std::get<1>(model.upper(hidden, Tensor()));
    };
  }
  SECTION("an output that is read only after run has returned") {
    forward = [&](const Tensor& ids) {
      Tensor hidden = std::get<0>(model.lower(data.index({ids}), Tensor()));
      model.upper(hidden, Tensor());
      return hidden;
    };
  }
  SECTION("one of thaw's own kernels") {
    forward = [&](const Tensor& ids) {
      const Tensor hidden = std::get<0>(model.lower(data.index({ids}), Tensor()));
      return thaw::softmax(hidden) + std::get<0>(model.upper(hidden, Tensor())) + hidden.data();
    };
  }
  CHECK(check_epochs(cache, forward) == examples);
  CHECK(cache.stats().bytes > chain_bytes);
  const int calls = model.lower->calls + model.upper->calls;
  const Tensor ids = torch::arange(batch_size);
  cache.run(ids, [&] { return forward(ids); });
  CHECK(model.lower->calls + model.upper->calls == calls);
}

TEST_CASE_METHOD(Fixture, "compute returns several tensors") {
  const auto lower = [&](const Tensors& in) { return model.lower(in[0], Tensor()); };
  FrozenCache one(model, "lower");
  const auto sum = [](const auto& both) { return std::get<0>(both).sum(-1) + std::get<1>(both); };
  CHECK(check_epochs(
            one,
            [&](const Tensor& ids) { return sum(one.compute(ids, {data.index({ids})}, lower)); },
            [&](const Tensor& ids) { return sum(lower({data.index({ids})})); }) == examples);
}

TEST_CASE_METHOD(Fixture, "nothing stale is served") {
  Tensor other = torch::zeros({examples, 1, 1});
  double scale = 1;
  const Tensor captured = torch::ones({8});
  model.lower->body = [&](const Tensor& x, const Tensor& shift) {
    return (x * captured + shift).tanh();
  };
  forward = [&](const Tensor& ids) {
    const Tensor hidden = std::get<0>(model.lower(data.index({ids}), other.index({ids}), scale));
    return std::get<0>(model.upper(hidden, Tensor()));
  };
  check_epochs(cache, forward);
  const auto twice = [](const thaw::Call&, const Tensor& y) { return 2 * y; };
  thaw::HookHandle hook;
  SECTION("after a thaw, a step of SGD and a freeze") {
    frozen = thaw::freeze(model, "head");
    torch::optim::SGD optimizer(model.parameters(), 0.1);
    forward(torch::arange(3)).sum().backward();
    optimizer.step();
    frozen = thaw::freeze(model, "lower, upper");
  }
  SECTION("after a write through a raw pointer") {
    model.upper->fc->weight.data_ptr<float>()[5] = 3;
  }
  SECTION("when a second input changes") { other = torch::randn_like(other); }
  SECTION("when a number among the arguments changes") { scale = 0.5; }
  SECTION("when a tensor that a stage captures changes") { captured.mul_(2); }
  SECTION("under an editing hook on a stage") { hook = thaw::on_output(model, "lower", twice); }
  SECTION("under an editing hook on the input") { hook = thaw::on_input(model, "upper", twice); }
  CHECK(check_epochs(cache, forward) == examples);
  hook.remove();
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE("a write to one row or one column of a large weight is noticed") {
  const bool is_row = GENERATE(true, false);
  nn::Linear layer(300, 1000);
  const auto frozen = thaw::freeze(layer);
  FrozenCache cache(layer, "");
  const Tensor x = torch::randn({2, 300});
  for (const int64_t index : {0, 123, 299}) {
    cache.run(torch::arange(2), [&] { return layer(x); });
    layer->weight.data().select(is_row ? 0 : 1, is_row ? 700 + index : index).add_(1);
    CHECK_CLOSE(cache.run(torch::arange(2), [&] { return layer(x); }), layer(x), 1e-4);
  }
}

TEST_CASE("hooks and probes inside a stage see whole batches") {
  const LogCapture log;
  nn::Sequential model;
  model->push_back("inner", nn::Linear(3, 3));
  const auto frozen = thaw::freeze(model);
  FrozenCache cache(model, "");
  const Tensor data = torch::randn({examples, 3});
  const auto forward = [&](const Tensor& ids) { return model->forward(data.index({ids})); };
  CHECK(check_epochs(cache, forward) == examples);
  {
    const auto hook =
        thaw::on_output(model, "inner", [](const thaw::Call&, Tensor y) { return y + 1; });
    CHECK(check_epochs(cache, forward) == 0);
  }
  {
    const auto probe = thaw::probe(model, "inner");
    const Tensor ids = torch::arange(4);
    const Tensor y = cache.run(ids, [&] { return forward(ids); });
    CHECK_SAME(probe["inner"], y);
  }
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE_METHOD(Fixture, "random numbers are drawn as they are without the cache") {
  const auto own = at::detail::createCPUGenerator(0);
  double between = 0;
  SECTION("between the stages") { between = 0.5; }
  SECTION("in a stage that is in eval mode") {
    model.upper->body = [](const Tensor& x, const Tensor&) { return torch::dropout(x, 0.5, true); };
  }
  SECTION("from a generator of the stage's own") {
    model.lower->body = [&](const Tensor& x, const Tensor&) { return x * torch::rand({8}, own); };
  }
  const Tensor ids = torch::arange(batch_size);
  for (int step = 0; step < 3; ++step) {
    const auto noisy = [&] {
      torch::manual_seed(step);
      at::Generator(own).set_current_seed(step);
      const Tensor hidden = std::get<0>(model.lower(data.index({ids}), Tensor()));
      const Tensor y = std::get<0>(model.upper(torch::dropout(hidden, between, true), Tensor()));
      return y + torch::rand({}) + torch::rand({}, own);
    };
    CHECK_CLOSE(cache.run(ids, noisy), noisy(), 1e-5);
  }
}

TEST_CASE_METHOD(Fixture, "a stage that mixes its rows runs as usual") {
  const int kind = GENERATE(0, 1, 2);
  model.upper->body = [&](const Tensor& x, const Tensor&) {
    return kind == 0 ? x - x.mean(0).mean(0) : kind == 1 ? x / x.abs().max() : x - x[0][0];
  };
  check_epochs(cache, forward);
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], thaw::testing::ContainsSubstring(R"("upper" is frozen but not cached)"));
}

TEST_CASE_METHOD(Fixture, "padding that is read has its true values") {
  const Tensor lengths = torch::arange(examples) % 5 + 2;
  const bool is_masked = GENERATE(true, false);
  const bool with_gradients = GENERATE(true, false);
  const at::AutoGradMode mode(with_gradients);
  const auto mask_of = [&](const Tensor& ids) {
    return torch::arange(lengths.index({ids}).max().item<int64_t>()) <
           lengths.index({ids}).unsqueeze(1);
  };
  forward = [&](const Tensor& ids) {
    const Tensor mask = mask_of(ids).unsqueeze(2);
    const Tensor y = model.chain(data.index({ids}).narrow(1, 0, mask.size(1)));
    return (is_masked ? y * mask : y).sum(1);
  };
  const int64_t hits = check_epochs(
      cache,
      [&](const Tensor& ids) {
        return cache.run({ids, mask_of(ids)}, [&] { return forward(ids); });
      },
      forward);
  if (is_masked && with_gradients) CHECK(hits == examples);
}

TEST_CASE_METHOD(Fixture, "ignore_padding lets rows come back at any length") {
  FrozenCache declared(model, "lower", {.ignore_padding = true});
  const auto lower = [&](const Tensors& in) { return std::get<0>(model.lower(in[0], Tensor())); };
  for (const int64_t length : {6, 4}) {
    const Tensor x = data.narrow(0, 0, 3).narrow(1, 0, length);
    const Tensor mask = torch::arange(length) < torch::tensor({{2}, {3}, {1}});
    CHECK_CLOSE(declared.compute({torch::arange(3), mask}, {x}, lower),
                lower({x}) * mask.unsqueeze(2), 1e-5);
  }
  CHECK(declared.stats().hits == 3);
}

TEST_CASE_METHOD(Fixture,
                 "a forward that begins to read the padding is refused once, and then right") {
  const Tensor ids = torch::arange(3);
  const Tensor mask = torch::arange(6) < torch::tensor({{2}, {3}, {6}});
  double leak = 0;
  const auto pooled = [&] { return (plain(ids) * (mask.unsqueeze(2) + leak)).sum(1); };
  cache.run({ids, mask}, pooled);
  leak = 0.1;
  CHECK_FAILS(cache.run({ids, mask}, pooled), "has begun to read the padding");
  CHECK_CLOSE(cache.run({ids, mask}, pooled), pooled(), 1e-5);
}

TEST_CASE_METHOD(Fixture, "a NaN guard is quiet beside the cache, and finds a NaN in a stage") {
  thaw::NanGuard guard(model);
  CHECK(check_epochs(cache, forward) == examples);
  CHECK_FALSE(guard.fault());
  data[0].fill_(NAN);
  cache.run(torch::arange(2), [&] { return plain(torch::arange(2)); });
  CHECK(guard.fault().value().module == "lower");
}

TEST_CASE_METHOD(Fixture, "a recomputed block may enclose cached stages and layers that train") {
  const Tensor ids = torch::arange(batch_size);
  const auto gradient = [&](const Tensor& y) {
    return torch::autograd::grad({y.sin().sum()}, {model.head->weight})[0];
  };
  for (int epoch = 0; epoch < 2; ++epoch) {
    const Tensor inside = cache.run(ids, [&] { return thaw::recompute(forward, ids); });
    const Tensor outside =
        thaw::recompute([&] { return cache.run(ids, [&] { return plain(ids); }); });
    CHECK_CLOSE(gradient(inside), gradient(plain(ids)), 1e-5);
    CHECK_CLOSE(gradient(outside), gradient(plain(ids)), 1e-5);
  }
  CHECK(cache.stats().hits == 3 * batch_size);
}

}  // namespace cache_flow_tests
