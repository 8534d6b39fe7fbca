#include <thaw/core/autocast.h>
#include <thaw/ops/attention.h>

#include "device/watching.h"

namespace thaw::testing {

TEST_CASE("attention on a device takes packed rows where it can, and never a mask of pairs") {
  const auto [dtype, width, kernel, tolerance] =
      GENERATE(table<torch::Dtype, int64_t, std::string, double>({
          {torch::kFloat, 16, "efficient", 1e-5},
          {torch::kBFloat16, 16, "flash", 5e-2},
          {torch::kFloat, 12, "padded", 1e-5},
          {torch::kDouble, 16, "padded", 1e-12},
      }));
  const ops::AttentionOptions options{.heads = 2, .causal = GENERATE(false, true)};
  torch::manual_seed(0);
  const auto mask = torch::tensor({{1, 1, 1, 1}, {0, 0, 0, 0}, {0, 1, 0, 1}, {1, 0, 0, 0}});
  const auto x = torch::randn({3, 7, width}, dtype).to(torch::kDouble).requires_grad_();
  const auto expected = ops::plain::attention(ops::Packing(mask), x[0], x[1], x[2], options);
  expected.sin().sum().backward();

  const auto y = x.detach().to(device, dtype).requires_grad_();
  torch::Tensor result;
  const auto attend = [&] {
    result = ops::attention(ops::Packing(mask, device), y[0], y[1], y[2], options);
  };
  CHECK(attention_in(attend) == Names{kernel});
  CHECK_NEVER_WAITS(attend(), result.sin().sum().backward());
  CHECK_CLOSE(result, expected, tolerance);
  CHECK_CLOSE(y.grad(), x.grad(), tolerance);
}

TEST_CASE("attention with dropout on a device is packed under autocast, and else padded") {
  const auto packing = ops::Packing::from_lengths({3, 1}, {}, device);
  const auto x = torch::randn({4, 16}, device);
  const auto attend = [&] { ops::attention(packing, x, x, x, {.heads = 2, .dropout = 0.5}); };
  CHECK(attention_in(attend) == Names{"padded"});
  const AutocastScope autocast(device.type(), torch::kBFloat16);
  CHECK(attention_in(attend) == Names{"flash"});
}

}  // namespace thaw::testing
