// thaw's side of frozen_cache.py: training steps of a classifier whose lower layers are frozen.
#include <chrono>
#include <optional>

#include <torch/types.h>

#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hooks.h>
#include <thaw/text/classifier.h>
#include <thaw/train/adamw.h>

#include "support/worker.h"

namespace {

using thaw::bench::Json;

struct Batch {
  std::vector<int64_t> ids;
  thaw::text::EncoderInput input;
  torch::Tensor labels;
};

torch::Tensor integers(const Json& list) { return torch::tensor(list.get<std::vector<int64_t>>()); }

Batch to_batch(const Json& json) {
  const auto rows = static_cast<int64_t>(json.at("ids").size());
  return {json.at("ids").get<std::vector<int64_t>>(),
          {.input_ids = integers(json.at("input_ids")).view({rows, -1}),
           .attention_mask = integers(json.at("attention_mask")).view({rows, -1})},
          integers(json.at("labels"))};
}

class Run {
 public:
  explicit Run(const Json& settings)
      : model_(thaw::text::load_encoder(settings.at("folder").get<std::string>()),
               thaw::text::SequenceClassifierOptions{.labels = settings.at("labels")}),
        optimizer_(model_->parameters(), {.lr = settings.at("lr")}),
        cache_(model_, "embeddings, encoder.layer.*", {.batch_misses = true}) {
    model_->train();
    frozen_ = thaw::freeze(model_, settings.at("frozen").get<std::string>());
    for (const auto& batch : settings.at("batches")) batches_.push_back(to_batch(batch));
  }

  /// Returns the number of hits.
  int64_t epoch(bool with_cache) {
    const int64_t hits_before = cache_.stats().hits;
    for (const auto& batch : batches_) {
      const auto loss = [&] { return model_->loss(batch.input, batch.labels); };
      optimizer_.zero_grad();
      (with_cache ? cache_.run({batch.ids, batch.input.attention_mask}, loss) : loss()).backward();
      optimizer_.step();
    }
    return cache_.stats().hits - hits_before;
  }

  /// The seconds that an epoch's forwards take to reach the output of `stage`.
  double seconds_to(const std::string& stage) {
    std::chrono::duration<double> total{};
    auto start = std::chrono::steady_clock::now();
    const auto hook = thaw::on_output(model_, stage, [&](const thaw::Call&, const torch::Tensor&) {
      total += std::chrono::steady_clock::now() - start;
    });
    for (const auto& batch : batches_) {
      start = std::chrono::steady_clock::now();
      cache_.run({batch.ids, batch.input.attention_mask}, [&] { model_->logits(batch.input); });
    }
    return total.count();
  }

  thaw::FrozenCache& cache() { return cache_; }

  void apply_idly(int64_t count) {
    for (int64_t step = 0; step < count; ++step) frozen_->apply(step);
  }

 private:
  thaw::text::SequenceClassifier model_;
  thaw::AdamW optimizer_;
  thaw::FrozenCache cache_;
  std::optional<thaw::Freezer> frozen_;
  std::vector<Batch> batches_;
};

}  // namespace

int main() {
  std::optional<Run> run;
  thaw::bench::serve({
      {"load",
       [&](const Json& settings) {
         run.emplace(settings);
         return Json();
       }},
      {"epoch", [&](const Json& options) { return Json(run->epoch(options.at("cache"))); }},
      {"clear",
       [&](const Json&) {
         run->cache().clear();
         return Json();
       }},
      {"idle_applies",
       [&](const Json& options) {
         run->apply_idly(options.at("count"));
         return Json();
       }},
      {"seconds_to",
       [&](const Json& options) { return Json(run->seconds_to(options.at("stage"))); }},
      {"bytes", [&](const Json&) { return Json(run->cache().stats().bytes); }},
  });
}
