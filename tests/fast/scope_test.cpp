// Code inside a FastScope against the same code outside.
#include <thaw/core/autocast.h>
#include <thaw/fast/scope.h>

#include "support/plain_models.h"
#include "support/testing.h"

namespace {

namespace F = torch::nn::functional;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

bool is_thaws(const Tensor& result) {
  std::vector<const torch::autograd::Node*> nodes = {result.grad_fn().get()};
  std::set<const void*> seen;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] == nullptr || !seen.insert(nodes[i]).second) continue;
    if (nodes[i]->name().find("thaw::") != std::string::npos) return true;
    for (const auto& edge : nodes[i]->next_edges()) nodes.push_back(edge.function.get());
  }
  return false;
}

/// `routed` says whether thaw is to take the call.
void check_same(const std::function<Tensor()>& code, const Tensors& leaves, bool routed,
                double tolerance = 2e-4) {
  const auto with_gradients = [&](const Tensor& y) {
    Tensors all = torch::autograd::grad({y.sin().sum()}, leaves);
    all.push_back(y);
    return all;
  };
  const Tensor stock = code();
  Tensor fast;
  {
    const thaw::FastScope scope;
    fast = code();
  }
  CHECK(is_thaws(fast) == routed);
  CHECK(fast.dtype() == stock.dtype());
  CHECK(fast.strides() == stock.strides());
  const Tensors expected = with_gradients(stock), actual = with_gradients(fast);
  for (size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], tolerance);
}

Tensor leaf(at::IntArrayRef shape, double scale = 1) {
  return (torch::randn(shape) * scale).requires_grad_();
}

}  // namespace

TEST_CASE("a FastScope takes large products in each of their forms") {
  torch::manual_seed(0);
  const auto x = leaf({16, 64, 256}), weight = leaf({520, 256}, 0.05), bias = leaf({520});
  const auto matrix = leaf({256, 520}, 0.05);
  check_same([&] { return F::linear(x, weight, bias); }, {x, weight, bias}, true);
  check_same([&] { return F::linear(x.flatten(0, 1), weight, bias).relu_(); }, {x, weight, bias},
             true);
  check_same([&] { return torch::linear(x.transpose(0, 1), weight, bias); }, {x, weight, bias},
             true);
  check_same([&] { return x.matmul(matrix); }, {x, matrix}, true);
  check_same([&] { return x.flatten(0, 1).mm(matrix); }, {x, matrix}, true);
  check_same([&] { return F::linear(x, weight, bias).narrow(1, 3, 40); }, {x, weight, bias}, true);
  check_same([&] { return F::linear(x[0][0], weight, bias); }, {x, weight, bias}, false);
  check_same([&] { return torch::addmm(bias, x.flatten(0, 1), matrix, 2, 3); }, {x, bias}, false);
  check_same([&] { return x.to(torch::kDouble).matmul(matrix.to(torch::kDouble)); }, {x}, false);
  {
    const thaw::FastScope fast;
    CHECK_THROWS_AS(x.matmul(weight), c10::Error);
  }
  const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
  check_same([&] { return F::linear(x, weight, bias); }, {x}, true, 3e-2);
}

TEST_CASE("a FastScope takes GELU, softmax and cross-entropy") {
  torch::manual_seed(1);
  const auto x = leaf({300, 400}, 2);
  auto labels = torch::randint(400, {300}, torch::kLong);
  labels[3] = 7;
  check_same([&] { return F::gelu(x); }, {x}, true);
  check_same([&] { return torch::gelu(x, "tanh"); }, {x}, true);
  check_same([&] { return torch::gelu(x.t()); }, {x}, false);
  check_same([&] { return x.softmax(-1); }, {x}, true);
  check_same([&] { return x.log_softmax(1); }, {x}, true);
  check_same([&] { return x.softmax(0); }, {x}, false);
  check_same([&] { return x.softmax(1, torch::kDouble); }, {x}, false);
  for (const auto& reduction : std::vector<F::CrossEntropyFuncOptions::reduction_t>{
           torch::kMean, torch::kSum, torch::kNone}) {
    const auto options = F::CrossEntropyFuncOptions().reduction(reduction).ignore_index(7);
    check_same([&] { return F::cross_entropy(x, labels, options) / 300; }, {x}, true);
  }
  const auto options = F::CrossEntropyFuncOptions().label_smoothing(0.1).weight(torch::rand({400}));
  check_same([&] { return F::cross_entropy(x, labels, options); }, {x}, true);
}

TEST_CASE("max pooling in a FastScope picks the elements that libtorch's does") {
  torch::manual_seed(5);
  const auto [kernel, stride, padding] =
      GENERATE(std::tuple(2, 2, 0), std::tuple(3, 2, 1), std::tuple(5, 1, 2), std::tuple(3, 4, 0));
  // With ties, NaNs, and windows of only -inf.
  const auto x = torch::randn({4, 16, 33, 47}).round();
  x.masked_fill_(x < 0, -INFINITY).masked_fill_(x > 2, NAN).requires_grad_();
  const auto pool = [&, kernel = kernel, stride = stride, padding = padding] {
    return torch::max_pool2d(x, {kernel, 3}, {stride, 2}, {padding, 1});
  };
  const auto stock = pool(), dy = torch::randn_like(stock);
  const thaw::FastScope fast;
  const auto y = pool();
  CHECK(is_thaws(y));
  CHECK_SAME(y, stock);
  CHECK_SAME(torch::autograd::grad({y}, {x}, {dy})[0],
             torch::autograd::grad({stock}, {x}, {dy})[0]);
  CHECK_FALSE(is_thaws(torch::max_pool2d(x, 3, 2, 0, 1, /*ceil_mode=*/true)));
  CHECK(torch::max_pool2d(x, 2).sizes() == at::IntArrayRef{4, 16, 16, 23});
  CHECK_THROWS_AS(torch::max_pool2d(x, 3, 2, 2), c10::Error);
}

TEST_CASE("a BatchNorm in a FastScope has libtorch's values, statistics and second derivatives") {
  torch::manual_seed(6);
  const bool affine = GENERATE(true, false), tracks = GENERATE(true, false);
  const auto x = (torch::randn({9, 12, 21, 31}) * 3 + 50).requires_grad_();
  const auto run = [&](bool is_fast, at::ScalarType dtype) {
    torch::nn::BatchNorm2d norm(torch::nn::BatchNorm2dOptions(12)
                                    .affine(affine)
                                    .track_running_stats(tracks)
                                    .momentum(0.3)
                                    .eps(0.5));
    for (auto& parameter : norm->parameters()) parameter.detach().copy_(torch::arange(12).cos());
    norm->to(dtype);
    const thaw::FastScope fast(is_fast);
    const Tensor y = norm(x.to(dtype));
    CHECK(is_thaws(y) == is_fast);
    Tensors leaves = norm->parameters();
    leaves.push_back(x);
    Tensors all = torch::autograd::grad({y.sin().mean() * 100}, leaves, {}, true, true);
    all.push_back(torch::autograd::grad({all.back().square().sum() * 1e4}, {x}, {}, true)[0]);
    for (const auto& first : torch::autograd::grad({y.sin().mean() * 100}, leaves))
      all.push_back(first);
    all.push_back(y);
    for (const auto& buffer : norm->buffers()) all.push_back(buffer);
    return all;
  };
  const Tensors actual = run(true, torch::kFloat), expected = run(false, torch::kDouble);
  for (size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 2e-5);
}

TEST_CASE("a FastScope gives libtorch's NaN and libtorch's errors") {
  const auto x = leaf({300, 400});
  const auto masked = [&] { return x.index_fill(0, torch::tensor({5}), -INFINITY); };
  const auto labels = torch::zeros({300}, torch::kLong);
  check_same([&] { return masked().softmax(1); }, {x}, false);
  check_same([&] { return F::cross_entropy(masked(), labels); }, {x}, false);
  check_same(
      [&] {
        const auto logits = x * 1, loss = F::cross_entropy(logits, labels);
        logits.div_(2);
        return loss;
      },
      {x}, true);
  // In rows that have no gradient, and in a key that is hidden.
  const auto rows = leaf({8, 64, 256}), weight = leaf({256, 256}, 0.05);
  (GENERATE(true, false) ? rows[5][0][3] : weight[0][0]).detach().fill_(NAN);
  check_same([&] { return F::linear(rows, weight)[0]; }, {rows, weight}, true);
  const thaw::FastScope fast;
  const auto query = torch::randn({2, 4, 64, 16}), key = query.clone();
  key[0][0][63] = NAN;
  CHECK(torch::scaled_dot_product_attention(query, key, query, {}, 0.1, true)[0][0]
            .isnan()
            .all()
            .item<bool>());
  CHECK(F::cross_entropy(x, labels - 100).isnan().item<bool>());
  CHECK_THROWS_AS(F::cross_entropy(x, labels + 400), c10::Error);
  CHECK_THROWS_AS(torch::dropout(x, 2, true), c10::Error);
  CHECK_THROWS_AS(torch::gelu(x, "other"), c10::Error);
}

TEST_CASE("dropout and attention in a FastScope are unbiased and repeatable") {
  torch::manual_seed(2);
  const bool causal = GENERATE(false, true);
  const auto x = leaf({2, 16, 3, 48}).transpose(1, 2);
  const auto attend = [&](double dropout) {
    return torch::scaled_dot_product_attention(x * 0.2, x, x.cos(), {}, dropout, causal);
  };
  const auto expected = attend(0), dropped = attend(0.5);
  const thaw::FastScope fast;
  CHECK(is_thaws(attend(0.5)));
  CHECK(attend(0.5).strides() == dropped.strides());
  CHECK_CLOSE(attend(1e-12), expected, 1e-5);
  Tensor sum = torch::zeros_like(expected);
  for (int i = 0; i < 400; ++i) sum += attend(0.2).detach();
  CHECK_CLOSE(sum / 400, expected, 0.1);

  const auto ones = torch::ones({100'000}, torch::requires_grad());
  torch::manual_seed(3);
  const auto y = F::dropout(ones, F::DropoutFuncOptions().p(0.2));
  CHECK(is_thaws(y));
  CHECK(y.mean().item<double>() == Catch::Approx(1).margin(0.006));
  torch::manual_seed(3);
  CHECK_SAME(torch::dropout(ones, 0.2, true), y);
  CHECK_SAME(torch::dropout(ones, 0.2, false), ones);
}

TEST_CASE("FastScopes nest, end with an exception, and leave other threads alone") {
  const auto x = leaf({300, 400});
  const auto is_fast = [&] { return is_thaws(F::gelu(x)); };
  try {
    const thaw::FastScope outer;
    {
      const thaw::FastScope inner;
      const thaw::FastScope off(false);
      CHECK_FALSE(is_fast());
    }
    CHECK((is_fast() && thaw::FastScope::is_active()));
    bool elsewhere = true;
    std::thread([&] { elsewhere = is_fast(); }).join();
    CHECK_FALSE(elsewhere);
    throw std::domain_error("out");
  } catch (const std::domain_error&) {
    CHECK_FALSE(is_fast());
  }
}

TEST_CASE("whole models give the same in a FastScope") {
  torch::manual_seed(4);
  const auto ids = torch::randint(1, 300, {8, 48}, torch::kLong);
  plain::Gpt gpt(300, 128, 4, 1, 0);
  check_same([&] { return F::cross_entropy(gpt(ids).flatten(0, 1), ids.flatten()); },
             {gpt->positions, gpt->table->weight}, true);
  plain::StockClassifier encoder(300, 128, 4, 2, 0, 5);
  const auto padded = ids * (torch::arange(48) < torch::randint(1, 30, {8, 1}));
  check_same([&] { return encoder(padded); }, encoder->parameters(), true);
  plain::Vit vit(128);
  const auto images = torch::randn({16, 3, 8, 8});
  check_same([&] { return vit(images); }, vit->parameters(), true);
  plain::Tagger tagger;
  check_same([&] { return tagger(ids % 20, torch::arange(1, 9)); }, tagger->parameters(), false, 0);
}
