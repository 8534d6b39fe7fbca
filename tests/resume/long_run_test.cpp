#include <malloc.h>

#include <thaw/thaw.h>

#include "support/testing.h"

// Present only under a sanitizer, whose allocator mallinfo2 does not see.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace {

namespace fs = std::filesystem;

struct Holdings {
  int64_t heap_bytes = 0;
  int64_t open_files = 0;
  int64_t mapped_checkpoints = 0;
};

Holdings holdings() {
  const auto heap = mallinfo2();
  Holdings held{.heap_bytes = static_cast<int64_t>(__sanitizer_get_current_allocated_bytes
                                                       ? __sanitizer_get_current_allocated_bytes()
                                                       : heap.uordblks + heap.hblkhd)};
  held.open_files = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    held.mapped_checkpoints += line.find(".safetensors") != std::string::npos;
  }
  return held;
}

/// One module for each route that hooks take into an eager model.
struct Routes : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(middle->forward(stem(x))); }

  thaw::nn::Linear stem = register_module("stem", thaw::nn::Linear(8, 8));
  torch::nn::Sequential middle = register_module(
      "middle", torch::nn::Sequential(torch::nn::Linear(8, 8), torch::nn::Dropout(0.1)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
};

}  // namespace

TEST_CASE("ten thousand steps with hooks, probes, thaws and checkpoints keep memory flat") {
  constexpr int64_t steps = 10'000, warm = 2'000;
  const thaw::testing::TempDir folder;
  thaw::set_log_sink([](thaw::LogLevel, std::string_view) {});

  Routes model;
  std::vector<thaw::StepWindow> windows;
  for (int64_t step = 50; step < steps; step += 100) windows.push_back({step, step + 50});
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"stem", windows}}));
  thaw::AdamW optimizer(thaw::parameter_groups(model));
  thaw::LrScheduler rates(optimizer, {.thaw_warmup_steps = 10}, freezer);
  thaw::RngTracker rng;
  rng.add("noise", 1);
  const thaw::Checkpointer checkpoints(folder.path(), model,
                                       {.optimizer = &optimizer, .freezer = &freezer, .rng = &rng});
  auto probe = thaw::probe(model, {"stem", "middle.0", "head"}, {.gradients = true});
  const auto recomputed = thaw::recompute_modules(model, "middle.1");
  int64_t calls = 0, changes = 0;
  const auto counts = thaw::on_output(model, "head", [&](auto&, const torch::Tensor&) { ++calls; });

  Holdings early;
  for (int64_t step = 0; step < steps; ++step) {
    if (step == warm) early = holdings();
    changes += freezer.apply(step);
    rates.apply(step);
    const auto passing = thaw::on_input(model, "stem, middle.0", [&](auto&, torch::Tensor x) {
      return x + rng.randn(x.sizes(), "noise");
    });
    optimizer.zero_grad();
    const auto seen = probe.run([&] { model.forward(torch::ones({4, 8})); });
    (seen["head"].square().mean() + seen["middle.0"].abs().mean()).backward();
    optimizer.step();
    if (step % 100 == 99) checkpoints.save({.step = step + 1});
    if (step % 500 == 499) CHECK(checkpoints.resume().value().step == step + 1);
  }
  const Holdings late = holdings();
  thaw::set_log_sink({});

  CHECK(calls == steps);
  CHECK(changes == 200);
  // The smallest allocation, lost once a step, would be eight times this.
  CHECK(late.heap_bytes - early.heap_bytes < 4 * (steps - warm));
  CHECK(late.open_files == early.open_files);
  CHECK(late.mapped_checkpoints == early.mapped_checkpoints);

  const auto leak = torch::ones({steps});
  CHECK(holdings().heap_bytes - late.heap_bytes > 3 * steps);  // The measure would see one.
}
