#include <iostream>

#include <thaw/core/error.h>
#include <thaw/hooks/hooks.h>

#include "net.h"

// libtorch's widest header comes last, and must not undo anything.
#include <torch/torch.h>

int main() {
  auto blocks = make_blocks();
  const auto seven = [](const thaw::Call&, const torch::Tensor& y) { return y * 0 + 7; };
  thaw::HookHandle hook;
  try {
    hook = thaw::on_output(blocks, "0", seven);
  } catch (const thaw::Error& error) {
    std::cout << error.what() << '\n';
    hook = thaw::on_output(blocks, "0.layer", seven);
  }
  const auto y = blocks[0]->as<Block>()->forward(make_block()(torch::ones({2})));
  std::cout << "edited to " << y[0].item<int>() << '\n';
}
