// A run that may be killed at any moment, and still ends with the same bits:
//
//     exact_resume unbroken
//     exact_resume broken 130   # kills itself in step 130
//     exact_resume broken
//     cmp unbroken/final.safetensors broken/final.safetensors
#include <csignal>
#include <filesystem>
#include <iostream>

#include <torch/torch.h>

#include <thaw/thaw.h>

namespace nn = torch::nn;

constexpr int64_t examples = 1000;
constexpr int64_t steps = 400;

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "Usage: exact_resume FOLDER [STEP_TO_DIE_IN]\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];
  const int64_t fatal_step = argc == 3 ? std::stoll(argv[2]) : thaw::never;

  // Every start builds what a new run would.
  torch::manual_seed(0);
  const auto x = torch::randn({examples, 2});
  const auto y = x.sin().sum(1, /*keepdim=*/true);
  nn::Sequential model(nn::Linear(2, 64), nn::BatchNorm1d(64), nn::ReLU(), nn::Dropout(0.05),
                       nn::Linear(64, 1));
  thaw::AdamW optimizer(model->parameters(), {.lr = 2e-2});
  thaw::RngTracker rng;
  rng.add("noise", 1);

  // These two are functions of the step, so they have nothing to save.
  thaw::LrScheduler rates(optimizer, {.warmup_steps = 20, .total_steps = steps});
  thaw::ShuffleSampler sampler(examples, {.seed = 2});

  // The weights, the statistics, the optimizer and both sources of random numbers do.
  const thaw::Checkpointer checkpoints(folder, model, {.optimizer = &optimizer, .rng = &rng});
  int64_t step = checkpoints.resume().value_or(thaw::Progress()).step;
  std::cerr << "starting at step " << step << '\n';

  while (step < steps) {
    rates.apply(step);
    const auto batch = sampler.batch(step, 100);
    const auto rows = torch::tensor(std::vector<int64_t>(batch.begin(), batch.end()));
    const auto noisy = x.index({rows}) + 0.01 * rng.randn({100, 2}, "noise");
    const auto loss = torch::mse_loss(model->forward(noisy), y.index({rows}));
    optimizer.zero_grad();
    loss.backward();
    if (step == fatal_step) std::raise(SIGKILL);
    optimizer.step();
    if (++step % 50 == 0) {
      checkpoints.save({.step = step});
      std::cerr << "step " << step << ": loss " << loss.item<double>() << '\n';
    }
  }
  thaw::write_safetensors(folder / "final.safetensors", thaw::state_dict(model));
}
