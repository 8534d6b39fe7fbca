// A pair of stages, and a comparison with and without the cache.
#pragma once

#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/nn.h>

#include "support/testing.h"

namespace cache_flow_tests {

namespace nn = thaw::nn;
using thaw::FrozenCache;
using thaw::Tensors;
using thaw::testing::LogCapture;
using torch::Tensor;

inline constexpr int64_t examples = 12;
inline constexpr int64_t batch_size = 6;

/// Compares `cached(ids)` with `plain(ids)` over shuffled epochs. Returns the hits of the last.
inline int64_t check_epochs(const FrozenCache& cache,
                            const std::function<Tensor(const Tensor&)>& cached,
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

inline int64_t check_epochs(FrozenCache& cache,
                            const std::function<Tensor(const Tensor&)>& forward) {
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

inline Tensor squash(const Tensor& x, const Tensor& /*other*/) { return x.tanh(); }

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

}  // namespace cache_flow_tests
