// What the manual's code takes for granted.
#pragma once

#include <iostream>

#include <thaw/text.h>
#include <thaw/thaw.h>

#include "support/testing.h"

namespace thaw::testing {

struct NetImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(blocks->forward(stem(x))); }

  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(4, 4));
  torch::nn::Sequential blocks = register_module(
      "blocks", torch::nn::Sequential(torch::nn::Linear(4, 4), torch::nn::Linear(4, 4)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 2));
};
TORCH_MODULE(Net);

/// A fixture in which the working folder is empty and std::cout is collected.
class Page {
 public:
  Page() {
    std::filesystem::current_path(scratch_.path());
    torch::manual_seed(0);
  }
  ~Page() {
    std::cout.rdbuf(screen_);
    std::filesystem::current_path(home_);
  }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  std::string printed() const { return printed_.str(); }

  const std::filesystem::path out = "out";
  LogCapture log;

 private:
  TempDir scratch_;
  std::filesystem::path home_ = std::filesystem::current_path();
  std::ostringstream printed_;
  std::streambuf* screen_ = std::cout.rdbuf(printed_.rdbuf());
};

}  // namespace thaw::testing
