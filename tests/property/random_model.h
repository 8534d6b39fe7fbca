// A model of a few random blocks, in which the batch, the length and the width are all the same.
#pragma once

#include <random>

#include <thaw/hooks/nn.h>

#include "support/testing.h"

namespace property_tests {

using thaw::Tensors;
using torch::Tensor;

inline constexpr int64_t size = 4;

/// The same numbers with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  size_t below(size_t limit) { return engine_() % limit; }
  bool flip() { return below(2) == 0; }

 private:
  std::mt19937_64 engine_;
};

inline Tensor edit(const Tensor& y) { return y.flip(-1) * 0.5; }

struct RandomBlockImpl : torch::nn::Module {
  enum class Kind {
    plain,
    attention,
    positions,
    norm,
    dropout,
    in_place,
    view,
    mixing,
    noise,
    count
  };

  explicit RandomBlockImpl(Kind kind) : kind(kind) {}

  /// `shared` is [size, size], and the same for all rows.
  Tensor forward(const Tensor& x, const Tensor& shared) {
    Tensor y = body(x, shared);
    if (edits_output) y = edit(y);
    if (keeps_outputs) outputs.push_back(y.detach().clone());
    return adds_zeros ? y + zeros.emplace_back(torch::zeros_like(y).requires_grad_()) : y;
  }

  Tensor body(const Tensor& x, const Tensor& shared) {
    Tensor h = linear(kind == Kind::in_place ? torch::leaky_relu_(const_cast<Tensor&>(x), 0.3) : x);
    if (edits_inside) h = edit(h);
    switch (kind) {
      case Kind::attention:
        return (h.matmul(h.mT()) + shared).softmax(-1).matmul(h);
      case Kind::positions:
        return h + shared;
      case Kind::norm:
        return norm(h);
      case Kind::dropout:
        return torch::dropout(h, 0.3, is_training());
      case Kind::view:
        return h.transpose(1, 2);
      case Kind::mixing:
        return h - h.mean(0).mean(0);
      case Kind::noise:
        return h + torch::rand_like(h);
      default:
        return h;
    }
  }

  Kind kind;
  thaw::nn::Linear linear = register_module("linear", thaw::nn::Linear(size, size));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(size));

  // What hooks and probes do, for a run that has none.
  bool edits_inside = false;
  bool edits_output = false;
  bool keeps_outputs = false;
  bool adds_zeros = false;
  Tensors outputs;
  Tensors zeros;
};
THAW_MODULE(RandomBlock);

struct RandomModelImpl : torch::nn::Module {
  /// What the parent does around a call of a block.
  enum class Glue { nothing, residual, skip, in_place, dropout, flatten, count };

  explicit RandomModelImpl(uint64_t seed) {
    using Kind = RandomBlockImpl::Kind;
    Dice dice(seed);
    torch::manual_seed(seed);
    for (size_t left = 2 + dice.below(3); left > 0; --left) {
      const auto kind = static_cast<Kind>(dice.below(static_cast<size_t>(Kind::count)));
      blocks.emplace_back(
          register_module("block" + std::to_string(blocks.size()), RandomBlock(kind)));
      const auto call = [&](size_t block) {
        calls.emplace_back(block, static_cast<Glue>(dice.below(static_cast<size_t>(Glue::count))));
      };
      call(blocks.size() - 1);
      if (dice.below(5) == 0) call(dice.below(blocks.size()));
    }
    head = register_module("head", torch::nn::Linear(size, 1));
    to(torch::kFloat64);
    shared = torch::randn({size, size}, torch::kFloat64);
  }

  /// The loss.
  Tensor forward(Tensor x) {
    Tensor skips = torch::zeros({}, torch::kFloat64);
    for (const auto& [block, glue] : calls) {
      const Tensor y = blocks[block](x, shared);
      if (glue == Glue::skip) skips = skips + y;
      x = glue == Glue::residual   ? x + y
          : glue == Glue::in_place ? y.mul_(0.5)
          : glue == Glue::dropout  ? torch::dropout(y, 0.2, true)
          : glue == Glue::flatten  ? y.flatten(1).unflatten(1, {size, size})
                                   : y;
    }
    return head(x + skips).sin().mean();
  }

  std::vector<RandomBlock> blocks;
  std::vector<std::pair<size_t, Glue>> calls;
  torch::nn::Linear head{nullptr};
  Tensor shared;
};
THAW_MODULE(RandomModel);

}  // namespace property_tests
