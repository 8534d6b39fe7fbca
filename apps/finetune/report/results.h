// All that a finished run has measured, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "table/task_kind.h"

namespace finetune {

/// By the names that metrics.json has after "test_". The first is the one that decides.
using Metrics = std::vector<std::pair<std::string, double>>;

/// "macro F1".
std::string metric_title(const std::string& name);
/// "91.2%" or "0.843".
std::string metric_text(const std::string& name, double value, int decimals = 1);
/// "accuracy 91.2%, macro F1 90.1%".
std::string describe(const Metrics& metrics, int decimals = 1);

/// A change of the frozen set, such as "thawed encoder.layer.5".
struct Thaw {
  int64_t step = 0;
  std::string change;
  int64_t trainable_parameters = 0;  ///< After the change.
};

/// A look of --schedule auto at the loss.
struct Decision {
  int64_t step = 0;
  std::string evidence;  ///< "training" or "validation".
  double loss = 0;
  double limit = 0;             ///< Above this loss, layers thaw.
  int64_t training_layers = 0;  ///< From this step on.
  int64_t layers = 0;
  std::string text;
};

struct Validation {
  int64_t step = 0;
  double loss = 0;
  Metrics metrics;

  /// The loss and then the other metrics.
  Metrics all() const;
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
  /// Of a linear probe, in Results::probe_metric.
  double pretrained_probe = 0;
  double probe = 0;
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

/// Of one label, or one type of entity.
struct LabelScore {
  std::string label;
  int64_t examples = 0;
  int64_t correct = 0;
  std::string mistaken_for;  ///< The most frequent wrong answer, if there is any.
  int64_t mistaken_count = 0;
  int64_t answered = 0;  ///< How often the model gave it, rightly or not.

  double precision() const;
  double recall() const;
  double f1() const;
};

/// How well a model does on a set of examples.
struct Scores {
  Metrics metrics;
  std::vector<LabelScore> labels;
  /// Of a regression, for each example.
  std::vector<double> truths, estimates;
};

struct Results {
  std::string model;
  std::string data;
  TaskKind task = TaskKind::classify;
  int64_t labels = 0;
  int64_t train_examples = 0;
  int64_t validation_examples = 0;
  int64_t test_examples = 0;
  History history;
  /// Of the weights that are saved.
  int64_t kept_step = 0;
  std::vector<Thaw> thaws;
  std::vector<Decision> decisions;
  /// On the test file, or without one on the validation examples. With neither it is empty.
  Scores scores;
  /// Only for a task that chooses among classes. The other two are measured where `scores` is.
  std::optional<double> temperature;
  Reliability uncalibrated;
  Reliability calibrated;
  /// "accuracy" or "r2". Empty for a task without probes.
  std::string probe_metric;
  std::vector<LayerScores> layers;

  /// Where `scores` is from.
  std::string split() const { return test_examples > 0 ? "test" : "validation"; }
  bool has_test_calibration() const { return test_examples > 0 && temperature.has_value(); }
};

/// The content of metrics.json.
std::string metrics_json(const Results& results);

/// The content of report.html: one page that runs no script and loads nothing.
std::string report_html(const Results& results);

}  // namespace finetune
