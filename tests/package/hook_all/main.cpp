#include <iostream>

#include <thaw/hooks/hooks.h>

#include "net.h"

// libtorch's widest header comes last, and must not undo anything.
#include <torch/torch.h>

int main() {
  const auto blocks = make_blocks();
  const auto hook = thaw::on_output(
      blocks, "0", [](const thaw::Call&, const torch::Tensor& y) { return y * 0 + 7; });
  std::cout << "edited to " << blocks[0]->as<Block>()->forward(torch::ones({2}))[0].item<int>()
            << '\n';
}
