// A fixture that runs thaw-finetune on the task, and reads what it wrote.
#pragma once

#include <thaw/softmax/calibration.h>
#include <thaw/text/classifier.h>
#include <thaw/text/tokenizer.h>

#include "finetune/process.h"
#include "finetune/task.h"
#include "support/curves.h"

namespace finetune::testing {

using thaw::testing::read_curves;
using thaw::testing::steps_of;

using Flags = std::vector<std::string>;

inline Flags operator+(Flags flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

/// 120 training examples in 15 steps an epoch.
struct Program : Task {
  Outcome run(const std::string& out, const Flags& flags, const RunOptions& options = {}) const {
    Flags all = flags;
    for (const auto& [flag, value] :
         std::map<std::string, std::string>{{"--model", arguments.model},
                                            {"--train", arguments.train},
                                            {"--test", arguments.test},
                                            {"--out", folder / out},
                                            {"--batch-size", "8"},
                                            {"--validation-share", "0.25"}}) {
      const bool is_excluded =
          flag == "--validation-share" && std::ranges::count(flags, "--validation") > 0;
      if (std::ranges::count(flags, flag) == 0 && !value.empty() && !is_excluded)
        all = all + Flags{flag, value};
    }
    return run_program(all, options);
  }

  std::string train(const std::string& out, const Flags& flags,
                    const RunOptions& options = {}) const {
    const auto outcome = run(out, flags, options);
    INFO(outcome.output);
    REQUIRE(outcome.status == 0);
    return outcome.output;
  }

  void turn_dropout_off() {
    const auto copy = folder / "model";
    std::filesystem::copy(arguments.model, copy);
    auto config = nlohmann::json::parse(read_bytes(copy / "config.json"));
    config["hidden_dropout_prob"] = config["attention_probs_dropout_prob"] = 0.0;
    folder.write("model/config.json", config.dump());
    arguments.model = copy;
  }

  nlohmann::json metrics(const std::string& out) const {
    return nlohmann::json::parse(read_bytes(folder / out / "metrics.json"));
  }

  bool same_weights(const std::string& a, const std::string& b) const {
    const auto bytes = read_bytes(folder / a / "model/model.safetensors");
    return !bytes.empty() && bytes == read_bytes(folder / b / "model/model.safetensors");
  }

  /// The exported model must give the figures that the run reported.
  void check_export(const std::string& out) const {
    auto model = thaw::text::load_classifier(folder / out / "model");
    std::vector<std::string> texts;
    std::vector<int64_t> classes;
    const auto table = finetune::read_table(arguments.test);
    for (const auto& example : table.examples) {
      texts.push_back(example.text);
      classes.push_back(std::ranges::find(model->labels(), example.label) -
                        model->labels().begin());
    }
    const auto batch = thaw::text::load_tokenizer(folder / out / "model")->encode_batch(texts);
    const auto probabilities = model->forward({batch.input_ids, batch.attention_mask});
    const auto labels = torch::tensor(classes);
    const auto accuracy = (probabilities.argmax(1) == labels).to(torch::kDouble).mean();
    CHECK(accuracy.item<double>() == metrics(out)["test_accuracy"].get<double>());
    CHECK(thaw::expected_calibration_error(probabilities, labels) ==
          Catch::Approx(metrics(out)["ece_after"].get<double>()).margin(1e-4));
  }
};

}  // namespace finetune::testing
