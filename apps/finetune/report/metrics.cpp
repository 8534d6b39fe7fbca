#include <nlohmann/json.hpp>

#include "report/results.h"

namespace finetune {

std::string metrics_json(const Results& results) {
  using Json = nlohmann::ordered_json;
  Json metrics{{"task", name_of(results.task)}};
  for (const auto& [name, value] : results.scores.metrics) {
    metrics[results.split() + "_" + name] = value;
  }
  for (const auto& validation : results.history.validations) {
    if (validation.step != results.kept_step) continue;
    for (const auto& [name, value] : validation.all()) metrics["validation_" + name] = value;
  }
  metrics["steps"] = results.history.steps();
  metrics["kept_step"] = results.kept_step;
  metrics["train_seconds"] = results.history.train_seconds;
  if (results.has_test_calibration()) {
    metrics["ece_before"] = results.uncalibrated.ece;
    metrics["ece_after"] = results.calibrated.ece;
  }
  if (results.temperature) metrics["temperature"] = *results.temperature;
  metrics.update({{"train_examples", results.train_examples},
                  {"validation_examples", results.validation_examples},
                  {"test_examples", results.test_examples},
                  {"thaws", Json::array()},
                  {"validations", Json::array()},
                  {"layers", Json::array()}});
  for (const auto& [step, change, trainable] : results.thaws) {
    metrics["thaws"].push_back(
        {{"step", step}, {"change", change}, {"trainable_parameters", trainable}});
  }
  for (const auto& validation : results.history.validations) {
    Json& entry = metrics["validations"].emplace_back(Json{{"step", validation.step}});
    for (const auto& [name, value] : validation.all()) entry[name] = value;
  }
  for (const auto& decision : results.decisions) {
    metrics["decisions"].push_back({{"step", decision.step},
                                    {"evidence", decision.evidence},
                                    {"loss", decision.loss},
                                    {"limit", decision.limit},
                                    {"training_layers", decision.training_layers},
                                    {"layers", decision.layers}});
  }
  for (const auto& layer : results.layers) {
    Json& entry = metrics["layers"].emplace_back(Json{{"name", layer.name}});
    if (!results.probe_metric.empty()) {
      entry["pretrained_probe_" + results.probe_metric] = layer.pretrained_probe;
      entry["probe_" + results.probe_metric] = layer.probe;
    }
    entry["cka"] = layer.cka;
  }
  return metrics.dump(2) + "\n";
}

}  // namespace finetune
