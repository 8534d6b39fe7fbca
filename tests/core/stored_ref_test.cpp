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
