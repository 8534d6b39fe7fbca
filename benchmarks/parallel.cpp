// Examples a second of two ranks against one, each of one thread, on a MiniLM-shaped encoder, and
// the bytes that they exchange.
//
// They take turns: a step together with each way of averaging, then a step of rank 0 alone while
// rank 1 sleeps. With --as-rank it is one rank of a job that you have started, as on two hosts.
#include <thread>

#include <torch/torch.h>
#include <unistd.h>

#include <thaw/adapt/lora.h>
#include <thaw/core/log.h>
#include <thaw/freeze/freezer.h>
#include <thaw/parallel.h>
#include <thaw/text/encoder.h>
#include <thaw/train/adamw.h>

#include "support/timing.h"

namespace {

namespace bench = thaw::bench;

constexpr int64_t tokens_per_row = 16;
constexpr int rounds = 15;
constexpr double link_bytes_per_second = 10e9 / 8;

std::string milliseconds(double seconds) { return bench::fixed(seconds * 1e3, 1) + " ms"; }
std::string megabytes(double bytes) { return bench::fixed(bytes / 1e6, 2) + " MB"; }

class Comparison {
 public:
  Comparison(const thaw::parallel::World& world, std::string trains)
      : world_(world), trains_(std::move(trains)) {
    if (trains_ == "LoRA") lora_ = thaw::add_lora(encoder_, "**.query, **.value", {.rank = 8});
    if (trains_ == "two layers") {
      freezer_.emplace(
          encoder_,
          thaw::FreezeSchedule::unfreeze_at(
              {{"embeddings, encoder.layer.0, encoder.layer.1, encoder.layer.2, encoder.layer.3",
                thaw::never}}));
      freezer_->apply(0);
    }
    parallel_.emplace(world_, encoder_);
    optimizer_.emplace(encoder_->parameters());
  }

  /// One rank with batches of `rows`, against two with `rows_each`. Only rank 0's result counts.
  bench::Row speed(int64_t rows, int64_t rows_each) {
    std::vector<double> alone, during, after;
    for (int round = 0; round <= rounds; ++round) {
      during.push_back(seconds_of_step([&] { parallel_->backward(loss(rows_each)); }));
      after.push_back(seconds_of_step([&] {
        loss(rows_each).backward();
        parallel_->average_gradients();
      }));
      alone.push_back(step_alone(rows, alone.empty() ? 0 : alone.back()));
    }
    // Of each round by itself, since a machine's speed drifts. The first one warms up.
    const auto ratio = [&](const std::vector<double>& together) {
      std::vector<double> ratios;
      for (int round = 1; round <= rounds; ++round)
        ratios.push_back(alone[round] / together[round]);
      return bench::ratio(bench::median(ratios) * static_cast<double>(2 * rows_each) /
                          static_cast<double>(rows));
    };
    return {trains_, std::to_string(rows) + ", 2 x " + std::to_string(rows_each),
            milliseconds(bench::median(alone)), ratio(during), ratio(after)};
  }

  /// For 32 rows on each of so many ranks: what a step exchanges, and how long a rank's link is
  /// busy with its 2 (N - 1) / N times that. Only a table's rows depend on N, so the two ranks look
  /// up the tokens of them all.
  bench::Row traffic() {
    bench::Row row{trains_};
    for (const int64_t ranks : {2, 8, 64}) {
      optimizer_->zero_grad();
      const auto others = encoder_->word_embeddings()(random_ids(32 * (ranks / 2 - 1)));
      const auto bytes = static_cast<double>(parallel_->backward(loss(32) + others.sum()));
      const double sent = 2 * bytes * static_cast<double>(ranks - 1) / static_cast<double>(ranks);
      row.push_back(megabytes(bytes) + ", " + milliseconds(sent / link_bytes_per_second));
    }
    return row;
  }

 private:
  torch::Tensor random_ids(int64_t rows) const {
    return torch::randint(config_.vocab_size, {rows, tokens_per_row}, torch::kLong);
  }

  torch::Tensor loss(int64_t rows) {
    return encoder_->forward({.input_ids = random_ids(rows)}).pooler_output.square().mean();
  }

  double seconds_of_step(const std::function<void()>& backward) {
    return bench::seconds_of([&] {
      optimizer_->zero_grad();
      backward();
      optimizer_->step();
    });
  }

  /// Rank 1 sleeps for the `expected` seconds, so that its waiting cannot slow rank 0 down.
  double step_alone(int64_t rows, double expected) {
    if (world_.rank() != 0) std::this_thread::sleep_for(std::chrono::duration<double>(expected));
    const double seconds = world_.rank() == 0 ? seconds_of_step([&] { loss(rows).backward(); }) : 0;
    return world_.mean(seconds, world_.rank() == 0 ? 1 : 0);
  }

  const thaw::parallel::World& world_;
  std::string trains_;
  thaw::text::EncoderConfig config_{
      .hidden_size = 384, .num_hidden_layers = 6, .intermediate_size = 1536};
  thaw::text::Encoder encoder_{config_};
  std::optional<thaw::Lora> lora_;
  std::optional<thaw::Freezer> freezer_;
  std::optional<thaw::parallel::DataParallel> parallel_;
  std::optional<thaw::AdamW> optimizer_;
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

  std::vector<bench::Row> speeds{{"trains", "rows", "one rank", "backward", "average_gradients"}};
  std::vector<bench::Row> traffic{{"trains", "2 ranks", "8 ranks", "64 ranks"}};
  for (const std::string trains : {"everything", "two layers", "LoRA"}) {
    Comparison comparison(world, trains);
    speeds.push_back(comparison.speed(32, 32));
    if (trains == "everything") {
      speeds.insert(speeds.end(), {comparison.speed(64, 64), comparison.speed(128, 64),
                                   comparison.speed(32, 16)});
    }
    traffic.push_back(comparison.traffic());
  }
  if (world.rank() != 0) return 0;
  bench::print_table(speeds);
  bench::print_table(traffic);
}
