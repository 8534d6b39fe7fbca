// Packing, attention, GELU and dropout against their plain forms in float64.
#include <thaw/ops/attention.h>
#include <thaw/ops/elementwise.h>

#include "support/testing.h"

namespace ops = thaw::ops;

namespace {

using Function = std::function<torch::Tensor(const torch::Tensor&)>;

/// The value, the gradient, and the gradient of a function of that gradient.
std::vector<torch::Tensor> derivatives(const Function& function, const torch::Tensor& at) {
  const auto x = at.detach().requires_grad_();
  const auto y = function(x);
  const auto loss = y.sin().sum();
  const auto first = torch::autograd::grad({loss}, {x}, {}, true)[0];
  const auto again = torch::autograd::grad({loss}, {x}, {}, true, true)[0];
  return {y, first, torch::autograd::grad({again.square().sum()}, {x})[0]};
}

void check_same_function(const Function& fast, const Function& plain, const torch::Tensor& x) {
  const auto actual = derivatives(fast, x), expected = derivatives(plain, x.to(torch::kDouble));
  for (size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 5e-5);
}

/// With padding on the right, on the left and inside, and an empty row.
torch::Tensor ragged_mask() {
  return torch::tensor({{1, 1, 1, 0, 0}, {0, 0, 0, 0, 0}, {0, 1, 0, 1, 1}, {1, 1, 1, 1, 1}});
}

}  // namespace

// libtorch has this one in Python only.
TORCH_LIBRARY_IMPL(aten, Meta, library) {
  library.impl("index_select", [](const at::Tensor& x, int64_t dim, const at::Tensor& index) {
    auto shape = x.sizes().vec();
    shape.at(dim) = index.numel();
    return x.new_empty(shape);
  });
}

TEST_CASE("packing agrees with indexing by the mask") {
  torch::manual_seed(1);
  const auto mask = GENERATE(true, false) ? ragged_mask() : torch::ones({4, 5});
  const ops::Packing packing(mask);
  const auto real = mask.to(torch::kBool);
  CHECK_SAME(packing.mask(), real);
  CHECK(packing.tokens() == mask.sum().item<int64_t>());
  check_same_function([&](const auto& x) { return packing.pack(x); },
                      [&](const auto& x) { return ops::plain::pack(x, real); },
                      torch::randn({4, 5, 3}));
  check_same_function([&](const auto& x) { return packing.unpack(x); },
                      [&](const auto& x) { return ops::plain::unpack(x, real); },
                      torch::randn({packing.tokens(), 2, 3}));
}

TEST_CASE("a packing is made from lengths, and refuses what does not fit") {
  const auto packing = ops::Packing::from_lengths({2, 0, 3}, 4);
  CHECK_SAME(packing.mask(), torch::tensor({{1, 1, 0, 0}, {0, 0, 0, 0}, {1, 1, 1, 0}}));
  CHECK(packing.row_starts() == std::vector<int64_t>{0, 2, 2, 5});
  CHECK(ops::Packing::from_lengths({2, 3}).shape() == at::IntArrayRef{2, 3});
  CHECK(ops::Packing::from_lengths({}).tokens() == 0);
  CHECK_FAILS(ops::Packing::from_lengths({5}, 4), "length 5");
  CHECK_FAILS(ops::Packing::from_lengths({2, -1}), "length -1");
  CHECK_FAILS(ops::Packing(torch::Tensor()), "[batch, length]");
  CHECK_FAILS(packing.pack(torch::ones({4, 3, 2})), "the mask's, [3, 4]");
  CHECK_FAILS(packing.unpack(torch::ones({4, 2})), "there are 5 tokens");
}

TEST_CASE("packing reads no value from the device") {
  // A tensor on the meta device has no values, so any read throws.
  const auto packing = GENERATE(true, false)
                           ? ops::Packing::from_lengths({3, 0, 3, 5}, 5, torch::kMeta)
                           : ops::Packing(ragged_mask(), torch::kMeta);
  const auto packed = packing.pack(torch::empty({4, 5, 6}, torch::kMeta));
  CHECK(packed.sizes() == at::IntArrayRef{11, 6});
  CHECK(packing.unpack(packed).sizes() == at::IntArrayRef{4, 5, 6});
  CHECK(packing.mask().is_meta());
}

TEST_CASE("attention agrees with its plain form, and that with each row alone") {
  torch::manual_seed(2);
  const ops::Packing packing(ragged_mask());
  const int64_t heads = GENERATE(1, 3);
  const bool causal = GENERATE(false, true);
  const auto x = torch::randn({3, packing.tokens(), 12});
  const auto by_rows = [&](const torch::Tensor& all) {
    std::vector<torch::Tensor> rows;
    for (const auto& row : all.split_with_sizes({3, 3, 5}, 1)) {
      const auto qkv = row.unflatten(2, {heads, -1}).transpose(1, 2);
      auto scores = qkv[0].matmul(qkv[1].mT()) / std::sqrt(12 / heads);
      if (causal) scores = scores + torch::full_like(scores, -INFINITY).triu(1);
      rows.push_back(scores.softmax(2).matmul(qkv[2]).transpose(0, 1).flatten(1));
    }
    return torch::cat(rows);
  };
  const auto fast = [&](const auto& y) {
    return ops::attention(packing, y[0], y[1], y[2], {.heads = heads, .causal = causal});
  };
  check_same_function(fast, by_rows, x);
  const auto wide = x.to(torch::kDouble);
  const auto plain =
      ops::plain::attention(packing, wide[0], wide[1], wide[2], {.heads = heads, .causal = causal});
  CHECK_CLOSE(plain, by_rows(wide), 1e-12);
  CHECK_CLOSE(fast(x), plain, 1e-5);
}

TEST_CASE("attention drops probabilities, and refuses what does not fit") {
  torch::manual_seed(3);
  const auto packing = ops::Packing::from_lengths(std::vector<int64_t>(4000, 1));
  const auto ones = torch::ones({4000, 2});
  for (const auto attention : {ops::attention, ops::plain::attention}) {
    const auto y = attention(packing, ones, ones, ones, {.dropout = 0.25});
    CHECK(y.max().item<double>() == Catch::Approx(4.0 / 3));
    CHECK(y.mean().item<double>() == Catch::Approx(1).margin(0.04));
    CHECK_FAILS(attention(packing, ones, ones, ones, {.heads = 3}), "3 heads do not divide");
    CHECK_FAILS(attention(packing, ones, ones, ones, {.dropout = 2}), "from 0 to 1");
    CHECK_FAILS(attention(packing, ones, ones.slice(0, 1), ones, {}), "[4000, width]");
  }
}

TEST_CASE("GELU agrees with its plain form") {
  const auto form = GENERATE(ops::GeluForm::erf, ops::GeluForm::tanh);
  const auto x = torch::linspace(-4, 4, 120).view({3, 40}).t();
  check_same_function([&](const auto& y) { return ops::gelu(y, form); },
                      [&](const auto& y) { return ops::plain::gelu(y, form); }, x);
  CHECK_SAME(ops::plain::gelu(x, form),
             torch::gelu(x, form == ops::GeluForm::erf ? "none" : "tanh"));
}

TEST_CASE("dropout has the distribution of its plain form, and one mask in both passes") {
  for (const auto dropout : {ops::dropout, ops::plain::dropout}) {
    torch::manual_seed(4);
    const auto x = torch::ones({100'000}, torch::requires_grad());
    const auto y = dropout(x, 0.2, true);
    CHECK(y.max().item<double>() == Catch::Approx(1.25));
    CHECK((y == 0).sum().item<double>() == Catch::Approx(20'000).margin(500));
    CHECK_SAME(torch::autograd::grad({y.sum()}, {x})[0], y);
    torch::manual_seed(4);
    CHECK_SAME(dropout(x, 0.2, true), y);
    CHECK_SAME(dropout(x, 0.2, false), x);
    CHECK_SAME(dropout(x, 1, true), torch::zeros_like(x));
  }
  CHECK_FAILS(ops::dropout(torch::ones({2}), NAN), "from 0 to 1");
}
