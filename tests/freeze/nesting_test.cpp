#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/nn.h>
#include <thaw/recompute/recompute.h>

#include "support/testing.h"

namespace {

thaw::nn::Sequential two_linear_layers() {
  return thaw::nn::Sequential(thaw::nn::Linear(2, 2), thaw::nn::Linear(2, 2));
}

bool layer_trains(const thaw::nn::Sequential& model, size_t layer) {
  return model->ptr(layer)->parameters()[0].requires_grad();
}

}  // namespace

TEST_CASE("a thaw that an open scope would undo is refused, and happens after it") {
  const auto model = two_linear_layers();
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"0", 2}}));
  freezer.apply(0);
  {
    const auto scope = thaw::freeze(model, "0");
    CHECK_NOTHROW(freezer.apply(1));
    CHECK_FAILS(freezer.apply(2), "End the scope first");
    CHECK_FALSE(layer_trains(model, 0));
  }
  freezer.apply(2);
  CHECK(layer_trains(model, 0));
}

TEST_CASE("assigning one scoped freeze over another leaves the new one in force") {
  const auto model = two_linear_layers();
  {
    auto frozen = thaw::freeze(model, "*");
    frozen = thaw::freeze(model, "0");
    CHECK_FALSE(layer_trains(model, 0));
    CHECK(layer_trains(model, 1));
  }
  CHECK(layer_trains(model, 0));
}

TEST_CASE("recomputation may wrap each cached stage, or all of them with what trains") {
  auto model = two_linear_layers();
  const auto frozen = thaw::freeze(model, "0");
  thaw::FrozenCache cache(model, "*");
  const auto x = torch::ones({1, 2});
  const auto step = [&] {
    cache.run({std::vector<int64_t>{7}}, [&] { return model->forward(x); }).sum().backward();
  };
  auto handle = thaw::recompute_modules(model, "*");
  step();
  CHECK_SAME(model->ptr(1)->parameters()[1].grad(), torch::ones({2}));
  handle = thaw::recompute_modules(model, "");
  step();
  CHECK_SAME(model->ptr(1)->parameters()[1].grad(), torch::full({2}, 2));
  CHECK(cache.stats().hits == 1);
}
