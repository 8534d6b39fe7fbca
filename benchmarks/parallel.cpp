// Examples a second of two ranks against one, each of one thread, on a MiniLM-shaped encoder.
//
// They take turns: a step together, then a step of rank 0 alone while rank 1 sleeps.
#include <thread>

#include <torch/torch.h>
#include <unistd.h>

#include <thaw/core/log.h>
#include <thaw/freeze/freezer.h>
#include <thaw/parallel.h>
#include <thaw/text/encoder.h>
#include <thaw/train/adamw.h>

#include "support/timing.h"

namespace {

namespace bench = thaw::bench;

constexpr int64_t tokens_per_row = 16;
constexpr int rounds = 5;

class Comparison {
 public:
  explicit Comparison(const thaw::parallel::World& world) : world_(world) {}

  thaw::text::Encoder& encoder() { return encoder_; }

  /// One rank with batches of `rows`, against two with `rows_each`. Only rank 0's result counts.
  bench::Row measure(const std::string& trains, int64_t rows, int64_t rows_each) {
    std::vector<double> alone;
    std::vector<double> together;
    std::vector<double> exchange;
    int64_t bytes = 0;
    for (int round = 0; round <= rounds; ++round) {
      together.push_back(bench::seconds_of([&] {
        backward(rows_each);
        world_.mean(0);  // So that waiting for the other rank does not count as exchange.
        exchange.push_back(bench::seconds_of([&] { bytes = parallel_.average_gradients(); }));
        optimizer_.step();
      }));
      alone.push_back(step_alone(rows, alone.empty() ? 0 : alone.back()));
    }
    const auto median = [](const std::vector<double>& seconds) {  // The first round warms up.
      return bench::median({seconds.begin() + 1, seconds.end()});
    };
    const double one = static_cast<double>(rows) / median(alone);
    const double two = 2 * static_cast<double>(rows_each) / median(together);
    const double computing = 1 - median(exchange) / median(together);
    return {trains,
            bench::fixed(one, 0) + "/s at " + std::to_string(rows),
            bench::fixed(two, 0) + "/s at 2 x " + std::to_string(rows_each),
            bench::ratio(two / one),
            bench::fixed(static_cast<double>(bytes) / 1e6, 1) + " MB in " +
                bench::fixed(median(exchange) * 1e3, 0) + " ms",
            bench::ratio(two / computing / one)};
  }

 private:
  void backward(int64_t rows) {
    optimizer_.zero_grad();
    const auto ids = torch::randint(config_.vocab_size, {rows, tokens_per_row}, torch::kLong);
    encoder_->forward({.input_ids = ids}).pooler_output.square().mean().backward();
  }

  /// Rank 1 sleeps for the `expected` seconds: waiting in MPI spins, which could slow rank 0 down.
  double step_alone(int64_t rows, double expected) {
    const double seconds = bench::seconds_of([&] {
      if (world_.rank() != 0)
        return std::this_thread::sleep_for(std::chrono::duration<double>(expected));
      backward(rows);
      optimizer_.step();
    });
    return world_.mean(seconds, world_.rank() == 0 ? 1 : 0);
  }

  const thaw::parallel::World& world_;
  thaw::text::EncoderConfig config_{
      .hidden_size = 384, .num_hidden_layers = 6, .intermediate_size = 1536};
  thaw::text::Encoder encoder_{config_};
  thaw::parallel::DataParallel parallel_{world_, encoder_};
  thaw::AdamW optimizer_{encoder_->parameters()};
};

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) {
    execlp(THAW_MPIEXEC, THAW_MPIEXEC, "--bind-to", "core", "-n", "2", argv[0], "--as-rank",
           nullptr);
    std::cerr << "cannot run " << THAW_MPIEXEC << "\n";
    return 1;
  }
  const thaw::parallel::World world;
  torch::set_num_threads(1);
  thaw::set_log_level(thaw::LogLevel::warning);

  Comparison comparison(world);
  std::vector<bench::Row> table{
      {"trains", "one rank", "two ranks", "ratio", "exchange", "ratio if that were free"},
      comparison.measure("everything", 32, 16),
      comparison.measure("everything", 32, 32),
      comparison.measure("everything", 128, 64)};
  const auto frozen = thaw::freeze(comparison.encoder(), "embeddings");
  table.push_back(comparison.measure("all but the embeddings", 32, 16));
  if (world.rank() == 0) bench::print_table(table);
}
