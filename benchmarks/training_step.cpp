// thaw's side of training_step.py, which sends the model's folder and the batches.
#include <optional>
#include <string>
#include <vector>

#include <thaw/probe/probe.h>
#include <thaw/text/classifier.h>
#include <thaw/train/adamw.h>

#include "../src/ops/products.h"
#include "support/worker.h"

namespace {

using thaw::bench::Json;

struct Batch {
  thaw::text::EncoderInput input;
  torch::Tensor labels;
};

torch::Tensor to_tensor(const Json& numbers) {
  return torch::tensor(numbers.get<std::vector<int64_t>>());
}

Batch to_batch(const Json& json) {
  const torch::Tensor labels = to_tensor(json.at("labels"));
  const auto rows = [&](const char* key) {
    return to_tensor(json.at(key)).view({labels.size(0), -1});
  };
  return {{rows("input_ids"), rows("attention_mask")}, labels};
}

class Training {
 public:
  explicit Training(const Json& settings)
      : model_(thaw::text::load_encoder(settings.at("folder").get<std::string>()),
               thaw::text::SequenceClassifierOptions{.labels = settings.at("labels")}),
        optimizer_(model_->parameters(), {.lr = settings.at("lr")}) {
    model_->train();
  }

  void step(const Batch& batch) {
    optimizer_.zero_grad();
    model_->loss(batch.input, batch.labels).backward();
    optimizer_.step();
  }

  thaw::Probe probe_layers() const { return thaw::probe(model_, {"encoder.layer.*"}); }

  // The floor: the three products of every linear layer, and nothing else.
  double seconds_of_products(const Batch& batch) {
    const auto tokens = batch.input.attention_mask.sum().item<int64_t>();
    double seconds = 0;
    for (const torch::Tensor& weight : model_->named_children()["encoder"]->parameters()) {
      if (weight.dim() != 2) continue;
      const auto x = torch::ones({tokens, weight.size(1)});
      const auto dy = torch::ones({tokens, weight.size(0)});
      seconds += thaw::bench::seconds_of([&] {
        thaw::detail::linear_output(x, weight, {});
        thaw::detail::linear_input_gradient(dy, weight);
        thaw::detail::linear_weight_gradient(dy, x);
      });
    }
    return seconds;
  }

 private:
  thaw::text::SequenceClassifier model_;
  thaw::AdamW optimizer_;
};

// The seconds of a step with a probe on every layer, over those of one without. The median of many
// close pairs is steady where the machine's speed is not.
double probed_over_plain(const Json& settings, const std::vector<Batch>& batches) {
  Training plain(settings), probed(settings);
  const thaw::Probe probe = probed.probe_layers();
  plain.step(batches.back());
  probed.step(batches.back());

  std::vector<double> ratios;
  for (const Batch& batch : batches) {
    const auto seconds = [&](Training& training) {
      return thaw::bench::seconds_of([&] { training.step(batch); });
    };
    const bool probed_first = ratios.size() % 2 == 0;
    const double first = seconds(probed_first ? probed : plain);
    const double second = seconds(probed_first ? plain : probed);
    ratios.push_back(probed_first ? first / second : second / first);
  }
  return thaw::bench::median(ratios);
}

}  // namespace

int main() {
  std::optional<Training> training;
  std::vector<Batch> batches;
  thaw::bench::serve({
      {"load",
       [&](const Json& settings) {
         training.emplace(settings);
         return Json();
       }},
      {"set_batches",
       [&](const Json& arguments) {
         batches.clear();
         for (const Json& batch : arguments.at("batches")) batches.push_back(to_batch(batch));
         return Json();
       }},
      {"train",
       [&](const Json&) {
         for (const Batch& batch : batches) training->step(batch);
         return Json();
       }},
      {"products",
       [&](const Json&) {
         double seconds = 0;
         for (const Batch& batch : batches) seconds += training->seconds_of_products(batch);
         return Json(seconds);
       }},
      {"probed_over_plain",
       [&](const Json& settings) { return Json(probed_over_plain(settings, batches)); }},
  });
}
