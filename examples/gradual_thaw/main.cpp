// Thaws a model from the top, one block every three epochs. What is still frozen runs once for each
// example and is then served from the cache, whose cut moves down with the schedule.
#include <iostream>

#include <torch/torch.h>

#include <thaw/thaw.h>

namespace nn = torch::nn;

constexpr int64_t examples = 1024;
constexpr int64_t batch_size = 32;
constexpr int64_t steps_per_epoch = examples / batch_size;

struct BlockImpl : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return x + dropout(linear(x).relu()); }

  nn::Linear linear = register_module("linear", nn::Linear(32, 32));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.1));  // Off while it is frozen.
};
TORCH_MODULE(Block);

struct Net : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(body->forward(x)); }

  // The cache can skip the children of a Sequential as they are.
  nn::Sequential body =
      register_module("body", nn::Sequential(nn::Linear(2, 32), Block(), Block(), Block()));
  nn::Linear head = register_module("head", nn::Linear(32, 2));
};

int main() {
  torch::manual_seed(0);
  Net model;  // Yours would be pretrained: thaw::load_weights(model, path).
  const auto x = torch::randn({examples, 2});
  const auto labels = (x.prod(1) > 0).to(torch::kLong);

  thaw::Freezer freezer(
      model, thaw::FreezeSchedule::unfreeze_at({{"body", thaw::never}}) +
                 thaw::FreezeSchedule::top_down("body.2, body.3", {.every = 3 * steps_per_epoch}));
  thaw::AdamW optimizer(thaw::parameter_groups(model), {.lr = 1e-2});
  thaw::LrScheduler rates(optimizer, {.thaw_warmup_steps = 10}, freezer);
  thaw::FrozenCache cache(model, "body.*");
  thaw::ShuffleSampler sampler(examples);
  std::cout << freezer.table() << '\n';

  for (int64_t epoch = 0, step = 0; epoch < 9; ++epoch) {
    const int64_t earlier_hits = cache.stats().hits;
    double right = 0;
    for (; step < (epoch + 1) * steps_per_epoch; ++step) {
      freezer.apply(step);
      rates.apply(step);
      const auto batch = sampler.batch(step, batch_size);
      const auto rows = torch::tensor(std::vector<int64_t>(batch.begin(), batch.end()));
      const auto logits = cache.run(rows, [&] { return model.forward(x.index({rows})); });
      optimizer.zero_grad();
      thaw::cross_entropy(logits, labels.index({rows})).backward();
      optimizer.step();
      right += (logits.argmax(1) == labels.index({rows})).sum().item<double>();
    }
    std::cout << "epoch " << epoch << ": rows from the cache " << cache.stats().hits - earlier_hits
              << ", accuracy " << right / examples << '\n';
  }
}
