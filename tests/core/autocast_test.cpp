#include "compat/autocast.h"

#include <thaw/core/autocast.h>

#include "support/testing.h"

namespace {

torch::Tensor times_ones(const torch::Tensor& weight) {
  return torch::mm(torch::ones({2, 2}), weight);
}

}  // namespace

TEST_CASE("autocast scopes nest and restore") {
  const auto weight = torch::ones({2, 2}, torch::requires_grad());
  const auto before = thaw::detail::AutocastState::capture();
  {
    const thaw::AutocastScope outer(torch::kCPU);
    CHECK(times_ones(weight).scalar_type() == torch::kBFloat16);
    for (const auto dtype : {torch::kFloat16, torch::kFloat32}) {
      const thaw::AutocastScope inner(torch::kCPU, dtype);
      CHECK(times_ones(weight).scalar_type() == dtype);
    }
    CHECK(times_ones(weight).scalar_type() == torch::kBFloat16);
    CHECK_FAILS(thaw::AutocastScope(torch::kCPU, torch::kFloat64), "must be bfloat16");
    CHECK_FAILS(thaw::AutocastScope(torch::kMeta), "no autocast for meta");
  }
  CHECK(thaw::detail::AutocastState::capture() == before);
}

TEST_CASE("an autocast scope sees the weights of the latest step") {
  const auto weight = torch::zeros({2, 2}, torch::requires_grad());
  for (int step = 1; step <= 2; ++step) {
    weight.detach().add_(1);
    const thaw::AutocastScope autocast(torch::kCPU);
    CHECK_SAME(times_ones(weight), torch::full({2, 2}, 2 * step));
  }
}

TEST_CASE("a captured autocast state can be entered again") {
  using namespace thaw::detail;
  const auto off = AutocastState::capture();
  const auto half = [] {
    const thaw::AutocastScope autocast(torch::kCPU, torch::kFloat16);
    return AutocastState::capture();
  }();
  {
    const AutocastStateScope again(half);
    CHECK(times_ones(torch::ones({2, 2})).scalar_type() == torch::kFloat16);
    {
      const AutocastStateScope inner(off);
      CHECK_FALSE(autocast_dtype(torch::kCPU));
    }
    CHECK(autocast_dtype(torch::kCPU) == torch::kFloat16);
  }
  CHECK(AutocastState::capture() == off);
}
