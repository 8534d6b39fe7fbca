// A hand-written transformer that computes on its real tokens only. Three lines differ from its
// padded form, which is trained beside it for comparison.
#include <chrono>
#include <iostream>

#include <torch/torch.h>

#include <thaw/thaw.h>

namespace nn = torch::nn;
using Attend = std::function<torch::Tensor(torch::Tensor, torch::Tensor, torch::Tensor)>;
constexpr int64_t width = 256, heads = 4, length = 64;

/// All but attention treats each token by itself, so `x` may be padded or packed.
struct Block : nn::Module {
  torch::Tensor forward(torch::Tensor x, const Attend& attend) {
    const auto parts = qkv(norm(x)).chunk(3, -1);
    x = x + project(attend(parts[0], parts[1], parts[2]));
    return x + down(torch::gelu(up(x)));
  }
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})));
  nn::Linear qkv = register_module("qkv", nn::Linear(width, 3 * width));
  nn::Linear project = register_module("project", nn::Linear(width, width));
  nn::Linear up = register_module("up", nn::Linear(width, 4 * width));
  nn::Linear down = register_module("down", nn::Linear(4 * width, width));
};

torch::Tensor run_padded(Block& block, const torch::Tensor& x, const torch::Tensor& mask) {
  const auto split = [](const auto& t) { return t.unflatten(2, {heads, -1}).transpose(1, 2); };
  return block.forward(x, [&](auto q, auto k, auto v) {
    const auto keys = mask.view({-1, 1, 1, length});
    return torch::scaled_dot_product_attention(split(q), split(k), split(v), keys)
        .transpose(1, 2)
        .flatten(2);
  });
}

torch::Tensor run_packed(Block& block, const torch::Tensor& x, const torch::Tensor& mask) {
  const thaw::ops::Packing packing(mask);
  return packing.unpack(block.forward(packing.pack(x), [&](auto q, auto k, auto v) {
    return thaw::ops::attention(packing, q, k, v, {.heads = heads});
  }));
}

int main() {
  std::vector<double> seconds, losses;
  for (const auto run : {run_padded, run_packed}) {
    torch::manual_seed(0);
    Block block;
    thaw::AdamW optimizer(block.parameters(), {.lr = 1e-3});
    const auto start = std::chrono::steady_clock::now();
    torch::Tensor loss;
    for (int step = 0; step < 30; ++step) {
      // As in a shuffled batch of short texts: 16 tokens on average, and a few that are far longer.
      const auto mask = torch::arange(length) < 6 + torch::empty({32, 1}).exponential_(0.1);
      const auto x = torch::randn({32, length, width});
      loss = run(block, x, mask).select(1, 0).square().mean();
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    losses.push_back(loss.item<double>());
  }
  std::cout << "last loss " << losses[1] << "\nthe padded form's differs by "
            << std::abs(losses[0] - losses[1]) << "\npacked, a step is " << seconds[0] / seconds[1]
            << " times as fast\n";
}
