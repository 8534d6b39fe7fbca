// Trains a toy language model whose head has 20,000 classes. The head's loss goes from the hidden
// states to the gradients a few rows at a time, so the logits of a whole batch never exist.
#include <iostream>

#include <torch/torch.h>

#include <thaw/thaw.h>

namespace nn = torch::nn;

constexpr int64_t vocabulary = 20'000;
constexpr int64_t width = 32;
constexpr int64_t ignored = -100;

/// [32, 32] tokens, each of which decides the next. Targets beyond a text's length are ignored.
std::pair<torch::Tensor, torch::Tensor> texts() {
  const auto words = (torch::randint(200, {32, 1}, torch::kLong) + 7 * torch::arange(33)) % 200;
  const auto tokens = words * (vocabulary / 200);
  const auto padding = torch::arange(32) >= torch::randint(8, 33, {32, 1});
  return {tokens.narrow(1, 0, 32), tokens.narrow(1, 1, 32).masked_fill(padding, ignored)};
}

struct LanguageModel : nn::Module {
  /// [batch, length, width]: the model stops short of its head.
  torch::Tensor hidden(const torch::Tensor& tokens) { return norm(words(tokens)); }

  nn::Embedding words = register_module("words", nn::Embedding(vocabulary, width));
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})));
  thaw::SoftmaxHead head = register_module("head", thaw::SoftmaxHead(width, vocabulary));
};

int main() {
  torch::manual_seed(0);
  LanguageModel model;
  thaw::AdamW optimizer(thaw::parameter_groups(model), {.lr = 2e-2});

  for (int64_t step = 0; step < 30; ++step) {
    const auto [tokens, targets] = texts();
    // Classes are the last dimension, so nothing is reshaped. Ignored rows reach no product.
    const auto loss = model.head->loss(model.hidden(tokens), targets, {.ignore_index = ignored});
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (step % 5 == 0) std::cout << "step " << step << ": loss " << loss.item<double>() << '\n';
  }

  // The loss computes its gradients at once, unless they are turned off.
  const torch::NoGradGuard no_grad;
  const auto [tokens, targets] = texts();
  const auto hidden = model.hidden(tokens);
  const auto loss = model.head->loss(hidden, targets);

  // For comparison, the plain way: 82 MB of logits.
  const auto logits = model.head->logits(hidden);
  const auto plain = nn::functional::cross_entropy(logits.flatten(0, 1), targets.flatten());
  const auto right = (logits.argmax(2) == targets).masked_select(targets != ignored);
  std::cout << "accuracy " << right.mean(torch::kDouble).item<double>()
            << "\nlibtorch's loss differs by " << (plain - loss).abs().item<double>() << '\n';
}
