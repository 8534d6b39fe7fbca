// Training steps of models in plain libtorch, inside a FastScope and outside.
//
//     bench_fast_scope BATCHES [--profile] [MODEL]
//
// fast_scope.py writes BATCHES, the token ids of some batches of Banking77.
#include <torch/torch.h>

#include <thaw/fast/scope.h>
#include <thaw/formats/read.h>

#include "../apps/resnet/resnet.h"
#include "../tests/support/plain_models.h"
#include "support/profile.h"

namespace {

namespace bench = thaw::bench;
namespace F = torch::nn::functional;
using torch::Tensor;

struct Case {
  std::string name;
  std::shared_ptr<torch::nn::Module> model;
  std::function<Tensor(int64_t step)> loss;
  int64_t steps;
  int rounds;
};

Case stock_encoder(const thaw::StateDict& batches) {
  plain::StockClassifier model(30522, 384, 12, 6, 0.1, 77);
  const auto loss = [=, labels = torch::randint(77, {32})](int64_t step) mutable {
    return F::cross_entropy(model(batches.at(std::to_string(step))), labels);
  };
  return {"TransformerEncoder, 6 x 384, Banking77", model.ptr(), loss, std::ssize(batches), 3};
}

Case gpt(const std::string& name, int64_t words, int64_t length, double dropout) {
  plain::Gpt model(words, 384, 6, 4, dropout);
  const auto loss =
      [=, ids = torch::randint(words, {1024 / length, length + 1})](int64_t /*step*/) mutable {
        return F::cross_entropy(model(ids.narrow(1, 0, length)).flatten(0, 1),
                                ids.narrow(1, 1, length).flatten());
      };
  return {name, model.ptr(), loss, 1, 21};
}

template <class Model>
Case classifier(const std::string& name, const std::shared_ptr<Model>& model, at::IntArrayRef shape,
                int64_t steps) {
  const auto loss = [model, x = torch::randn(shape), labels = torch::randint(10, {shape[0]})](
                        int64_t) { return F::cross_entropy(model->forward(x), labels); };
  return {name, model, loss, steps, steps == 1 ? 21 : 201};
}

Case mlp(const std::string& name, int64_t in, int64_t width, int64_t rows, int64_t steps) {
  using namespace torch::nn;
  const Sequential model(Linear(in, width), ReLU(), Linear(width, width), ReLU(),
                         Linear(width, 10));
  return classifier(name, model.ptr(), {rows, in}, steps);
}

bench::Row measure(const Case& one, bool prints_profile) {
  torch::optim::SGD optimizer(one.model->parameters(), torch::optim::SGDOptions(1e-4));
  const auto train = [&](bool is_fast) {
    return [&, is_fast] {
      for (int64_t step = 0; step < one.steps; ++step) {
        optimizer.zero_grad();
        std::optional<thaw::FastScope> fast;
        if (is_fast) fast.emplace();
        const Tensor loss = one.loss(step);
        fast.reset();
        loss.backward();
        optimizer.step();
      }
    };
  };
  const auto seconds = bench::alternate({train(false), train(true)}, one.rounds);
  const bench::Profile stock(train(false)), fast(train(true));
  if (prints_profile) {
    stock.print(one.name + ": stock");
    fast.print(one.name + ": FastScope");
  }
  const auto step = [&](double time) {
    return bench::milliseconds(time / static_cast<double>(one.steps));
  };
  const auto share = [](const bench::Profile& profile) {
    return bench::fixed(100 * profile.share_of_products(), 0) + "%";
  };
  return {one.name,     step(seconds[0]), step(seconds[1]), bench::ratio(seconds[0] / seconds[1]),
          share(stock), share(fast)};
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const bool prints_profile = std::erase(words, "--profile") > 0;
  torch::manual_seed(0);
  const std::vector<Case> cases = {
      stock_encoder(thaw::read_state_dict(words.at(0))),
      gpt("GPT, 4 x 384, 65 characters, 4 x 256 tokens, dropout 0.1", 65, 256, 0.1),
      gpt("GPT, 4 x 384, 5,000 words, 8 x 128 tokens, dropout 0.1", 5000, 128, 0.1),
      gpt("GPT, the same without dropout", 5000, 128, 0),
      classifier("ResNet-18, 16 images of 128 x 128", std::make_shared<resnet::ResNet18>(10),
                 {16, 3, 128, 128}, 1),
      mlp("MLP, 784-512-512-10, 128 rows", 784, 512, 128, 4),
      mlp("MLP, 16-32-32-10, 8 rows", 16, 32, 8, 50),
  };
  std::vector<bench::Row> rows = {{"A training step", "libtorch", "FastScope", "speed-up",
                                   "products in libtorch's", "in FastScope's"}};
  for (const Case& one : cases) {
    if (words.size() < 2 || one.name.starts_with(words[1]))
      rows.push_back(measure(one, prints_profile));
  }
  bench::print_table(rows);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
