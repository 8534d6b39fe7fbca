// Three training steps on a stock libtorch model, with a probe and a freezing schedule.

#include <iostream>

#include <torch/torch.h>

#include <thaw/thaw.h>

struct Net : torch::nn::Module {
  torch::nn::Linear body = register_module("body", torch::nn::Linear(4, 16));
  thaw::SoftmaxHead head = register_module("head", thaw::SoftmaxHead(16, 3));
};

int main() {
  Net model;
  const auto x = torch::randn({8, 4});
  const auto targets = torch::randint(3, {8});
  torch::optim::SGD optimizer(model.parameters(), 0.1);

  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"body", 2}}));
  auto probe = thaw::probe(model, {"body"});
  for (int step = 0; step < 3; ++step) {
    freezer.apply(step);
    optimizer.zero_grad();
    model.head->loss(model.body(x).relu(), targets).backward();
    optimizer.step();
    const torch::Tensor hidden = probe["body"];
    std::cout << "step " << step << ": hidden " << hidden.size(0) << " x " << hidden.size(1)
              << (model.body->weight.grad().defined() ? ", body training\n" : ", body frozen\n");
  }
}
