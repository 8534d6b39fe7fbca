// A training step of a 12-layer encoder, with and without recomputation of its layers.
#include <atomic>

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>
#include <torch/torch.h>

#include <thaw/recompute/recompute.h>
#include <thaw/text/encoder.h>
#include <thaw/train/adamw.h>

#include "support/timing.h"

namespace {

namespace bench = thaw::bench;

/// libtorch's own allocation, with a count of the bytes that tensors hold.
class CountingAllocator final : public c10::Allocator {
 public:
  /// The most that `work` held at once, beyond what was held before it.
  static int64_t peak_of(const bench::Work& work) {
    const int64_t before = peak = held.load();
    work();
    return peak - before;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    peak = std::max(peak.load(), held += static_cast<int64_t>(malloc_usable_size(data)));
    return {data, data, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    held -= static_cast<int64_t>(malloc_usable_size(data));
    c10::free_cpu(data);
  }

  static inline std::atomic<int64_t> held = 0;
  static inline std::atomic<int64_t> peak = 0;
};

}  // namespace

int main() {
  static CountingAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);

  torch::manual_seed(0);
  const thaw::text::EncoderConfig config{.hidden_size = 384, .intermediate_size = 1536};
  thaw::text::Encoder encoder(config);
  thaw::AdamW optimizer(encoder->parameters());
  const auto ids = torch::randint(config.vocab_size, {8, 128}, torch::kLong);

  const bench::Work plain = [&] {
    optimizer.zero_grad(/*set_to_none=*/false);  // So that the peaks leave out the gradients.
    encoder->forward({.input_ids = ids}).last_hidden_state.square().mean().backward();
    optimizer.step();
  };
  const bench::Work recomputed = [&] {
    const auto handle = thaw::recompute_modules(encoder, "encoder.layer.*");
    plain();
  };

  const auto seconds = bench::alternate({plain, recomputed}, 5);
  const auto megabytes = [](const bench::Work& step) {
    return static_cast<double>(CountingAllocator::peak_of(step)) / 1e6;
  };
  const double plain_peak = megabytes(plain);
  const double recomputed_peak = megabytes(recomputed);
  bench::print_table(
      {{"12 layers of width 384, 8 x 128 tokens", "plain", "recomputed", "ratio"},
       {"peak activation memory", bench::fixed(plain_peak, 0) + " MB",
        bench::fixed(recomputed_peak, 0) + " MB", bench::ratio(recomputed_peak / plain_peak)},
       {"step time", bench::milliseconds(seconds[0]), bench::milliseconds(seconds[1]),
        bench::ratio(seconds[1] / seconds[0])}});
}
