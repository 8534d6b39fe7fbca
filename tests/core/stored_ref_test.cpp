#include <thaw/freeze/cache.h>
#include <thaw/inspect/layer_analysis.h>
#include <thaw/parallel/data_parallel.h>
#include <thaw/train/checkpoint.h>

#include "support/testing.h"

using torch::nn::Linear;
using torch::nn::LinearImpl;

TEST_CASE("a temporary module does not compile where the model is stored") {
  STATIC_CHECK(std::is_constructible_v<thaw::FrozenCache, LinearImpl&, const char*>);
  STATIC_CHECK_FALSE(std::is_constructible_v<thaw::FrozenCache, LinearImpl, const char*>);
  STATIC_CHECK(
      std::is_constructible_v<thaw::Checkpointer, const char*, std::unique_ptr<LinearImpl>&>);
  STATIC_CHECK_FALSE(
      std::is_constructible_v<thaw::Checkpointer, const char*, std::unique_ptr<LinearImpl>>);
  STATIC_CHECK_FALSE(std::is_constructible_v<thaw::LayerAnalysis, const LinearImpl, const char*>);
}

TEST_CASE("a temporary holder is refused unless its module has another owner") {
  const thaw::OneProcess alone;
  CHECK_FAILS(thaw::FrozenCache(Linear(1, 1), ""), "this Linear is a temporary");
  CHECK_FAILS(thaw::Checkpointer("folder", std::make_shared<LinearImpl>(1, 1)), "a temporary");
  CHECK_FAILS(thaw::parallel::DataParallel(alone, Linear(1, 1)), "a temporary");
  const torch::nn::Sequential model(Linear(1, 1));
  CHECK_FAILS(thaw::LayerAnalysis(model, "0", {.reference = Linear(1, 1)}), "a temporary");
  CHECK_NOTHROW(thaw::FrozenCache(model->ptr(0), ""));
  CHECK_NOTHROW(thaw::Checkpointer("folder", torch::nn::Sequential(model)));
}

TEST_CASE("a model that has been destroyed is an error when it is used") {
  const auto make = [] { return torch::nn::Sequential(Linear(1, 1)); };
  const thaw::OneProcess alone;
  const thaw::Checkpointer checkpoints("folder", make()->ptr(0));
  thaw::FrozenCache cache(*make(), "0");
  const thaw::parallel::DataParallel parallel(alone, thaw::ModuleRef(make()));
  thaw::LayerAnalysis analysis(make().ptr(), "0");
  CHECK_FAILS(checkpoints.save({}), "has since been destroyed");
  CHECK_FAILS(cache.run(torch::arange(1), [] {}), "has since been destroyed");
  CHECK_FAILS(parallel.average_gradients(), "has since been destroyed");
  CHECK_FAILS(analysis.fit({}), "has since been destroyed");

  std::optional<LinearImpl> on_stack(std::in_place, 1, 1);
  const thaw::Checkpointer of_stack("folder", *on_stack);
  on_stack.reset();
  CHECK_FAILS(of_stack.resume(), "has since been destroyed");
}
