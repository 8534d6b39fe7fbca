// All that a finished run has measured, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace finetune {

/// A change of the frozen set, such as "thawed encoder.layer.5".
struct Thaw {
  int64_t step = 0;
  std::string change;
  int64_t trainable_parameters = 0;  ///< After the change.
};

struct Validation {
  int64_t step = 0;
  double loss = 0;
  double accuracy = 0;
};

/// What training leaves behind as it goes. It is saved with each checkpoint.
struct History {
  std::vector<float> losses;  ///< One for each step that is done.
  std::vector<Validation> validations;
  double train_seconds = 0;  ///< In training steps alone.

  int64_t steps() const { return static_cast<int64_t>(losses.size()); }
};

struct LayerScores {
  std::string name;
  double pretrained_probe_accuracy = 0;
  double probe_accuracy = 0;
  double cka = 0;  ///< Between this layer before and after training. NaN if nothing varies.
};

struct Reliability {
  struct Bin {
    double confidence = 0;
    double accuracy = 0;
    int64_t count = 0;
  };
  std::vector<Bin> bins;  ///< Those that hold an example.
  double ece = 0;
};

struct LabelScore {
  std::string label;
  int64_t examples = 0;
  int64_t correct = 0;
  std::string mistaken_for;  ///< The most frequent wrong answer, if there is any.
  int64_t mistaken_count = 0;
};

struct Results {
  std::string model;
  std::string data;
  int64_t train_examples = 0;
  int64_t validation_examples = 0;
  int64_t test_examples = 0;
  History history;
  std::vector<Thaw> thaws;
  double test_accuracy = 0;
  double temperature = 1;
  Reliability uncalibrated;
  Reliability calibrated;
  std::vector<LayerScores> layers;
  std::vector<LabelScore> labels;
};

/// The content of metrics.json.
std::string metrics_json(const Results& results);

/// The content of report.html: one page that runs no script and loads nothing.
std::string report_html(const Results& results);

}  // namespace finetune
