#include <thaw/core/device.h>
#include <thaw/ops/packing.h>

#include "compat/host.h"
#include "device/watching.h"

namespace thaw::testing {

TEST_CASE("the simulated device notes each kind of wait, and refuses operands from elsewhere") {
  torch::Tensor x;
  CHECK(waits_in([&] { x = torch::ones({3}).to(device); }) == Names{"a copy from the host"});
  CHECK(waits_in([&] { torch::ones({3}).to(device, torch::kFloat, true); }).size() == 1);
  CHECK(waits_in([&] { x.cpu(); }) == Names{"a copy to the host"});
  CHECK(waits_in([&] { x.sum().item(); }) == Names{"aten::_local_scalar_dense"});
  CHECK(waits_in([&] { x.nonzero(); }) == Names{"aten::nonzero"});
  CHECK(waits_in([&] { x.equal(x + 1); }) == Names{"aten::equal"});
  CHECK_FALSE(waits_in([&] { x.index({x > 0}); }).empty());
  CHECK_NEVER_WAITS((x * 2).sin().sum());
  CHECK_FAILS(x + torch::ones({3}), "same device");
  CHECK_FAILS(x + x.to(second_device), "same device");
}

TEST_CASE("to_device does not wait, and the host knows integers until they change") {
  const c10::InferenceMode inference(GENERATE(false, true));
  const auto values = torch::arange(12).view({3, 4}).t();
  torch::Tensor sent, known;
  CHECK_NEVER_WAITS(sent = to_device(values, device); known = detail::known_on_host(sent[2]));
  CHECK(sent.device() == device);
  CHECK_SAME(known, values[2]);
  values.zero_();
  CHECK_SAME(detail::known_on_host(sent), sent.cpu());
  CHECK(sent.sum().item<int64_t>() == 66);

  CHECK_FALSE(detail::known_on_host(sent + 1).defined());
  CHECK_FALSE(detail::known_on_host(to_device(torch::ones({2}), device)).defined());
  sent[0].fill_(7);
  CHECK_FALSE(detail::known_on_host(sent).defined());
  CHECK_SAME(detail::fetch_to_host(sent)[0], torch::full({3}, 7));
}

TEST_CASE("to_device follows the scope, keeps gradients, and leaves the CPU's tensors alone") {
  const auto x = torch::ones({2}, torch::requires_grad());
  CHECK(to_device(x).is_same(x));
  const DeviceScope scope(second_device);
  CHECK(to_device(x).device() == second_device);
  to_device(x).sum().backward();
  CHECK_SAME(x.grad(), torch::ones({2}));

  const auto ids = to_device(torch::arange(3));
  ids.set_data(torch::zeros({3}, ids.options()));
  CHECK_FALSE(detail::known_on_host(ids).defined());
}

TEST_CASE("a mask that only the device knows is fetched once") {
  const auto mask = torch::tensor({{1, 1, 0}, {0, 1, 0}});
  CHECK_NEVER_WAITS(ops::Packing(to_device(mask, device)).mask(), ops::Packing(mask, device));
  const auto unknown = mask.to(device);
  CHECK(waits_in([&] { CHECK(ops::Packing(unknown).tokens() == 3); }).size() == 1);
}

}  // namespace thaw::testing
