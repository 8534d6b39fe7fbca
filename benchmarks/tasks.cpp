// The batches of thaw's sampler, so that tasks.py can train transformers on those of thaw-finetune.
// Usage: bench_tasks STREAM ROWS BATCH_SIZE STEPS
#include <iostream>
#include <string>

#include <nlohmann/json.hpp>

#include <thaw/random/state.h>
#include <thaw/train/sampler.h>

int main(int argc, char** argv) {
  if (argc != 5) {
    std::cerr << "run it through ./dev bench tasks\n";
    return 2;
  }
  thaw::ShuffleSampler sampler(std::stoul(argv[2]), {.seed = thaw::derive_seed(0, argv[1])});
  nlohmann::json batches;
  for (int64_t step = 0; step < std::stol(argv[4]); ++step) {
    batches.push_back(sampler.batch(step, std::stoul(argv[3])));
  }
  std::cout << batches << '\n';
}
