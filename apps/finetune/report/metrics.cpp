#include <nlohmann/json.hpp>

#include "report/results.h"

namespace finetune {

std::string metrics_json(const Results& results) {
  using Json = nlohmann::ordered_json;
  Json metrics{{"test_accuracy", results.test_accuracy},
               {"steps", results.history.steps()},
               {"train_seconds", results.history.train_seconds},
               {"ece_before", results.uncalibrated.ece},
               {"ece_after", results.calibrated.ece},
               {"temperature", results.temperature},
               {"train_examples", results.train_examples},
               {"validation_examples", results.validation_examples},
               {"test_examples", results.test_examples},
               {"thaws", Json::array()},
               {"validations", Json::array()},
               {"layers", Json::array()}};
  for (const auto& [step, change, trainable] : results.thaws) {
    metrics["thaws"].push_back(
        {{"step", step}, {"change", change}, {"trainable_parameters", trainable}});
  }
  for (const auto& [step, loss, accuracy] : results.history.validations) {
    metrics["validations"].push_back({{"step", step}, {"loss", loss}, {"accuracy", accuracy}});
  }
  for (const auto& layer : results.layers) {
    metrics["layers"].push_back({{"name", layer.name},
                                 {"pretrained_probe_accuracy", layer.pretrained_probe_accuracy},
                                 {"probe_accuracy", layer.probe_accuracy},
                                 {"cka", layer.cka}});
  }
  return metrics.dump(2) + "\n";
}

}  // namespace finetune
