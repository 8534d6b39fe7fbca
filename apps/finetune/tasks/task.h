// What differs between the values of --task. Each is one file of this folder.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "report/results.h"
#include "table/table.h"
#include "tasks/samples.h"

namespace thaw {
struct LayerBatch;
}

namespace finetune {

/// What a model says of one sample, in the terms of Sample.
struct Answer {
  std::vector<int32_t> classes;
  double score = 0;
};

/// What a model makes of a batch, on the CPU.
struct Reading {
  /// The mean over the batch's weight.
  double loss = 0;
  std::vector<Answer> answers;
  /// The choices among classes that it made, to calibrate on: logits [choices, classes] and the
  /// right classes [choices]. Undefined for a task without any.
  at::Tensor logits, classes;
};

/// A saved head gives `factor` times the output that was trained, plus `shift`.
struct OutputScale {
  double factor = 1;
  double shift = 0;
};

class Task {
 public:
  virtual ~Task() = default;

  /// The name of each output of the head.
  const std::vector<std::string>& labels() const { return labels_; }

  /// Appends the samples of one example. What the training file has not prepared it for is a
  /// DataError.
  virtual void encode(const Example& example, const Table& table, RowEncoder& encoder,
                      std::vector<Sample>& samples) const = 0;
  /// For Model::loss, on the CPU. `length` is that of the padded batch.
  virtual at::Tensor targets(Samples samples, int64_t length) const = 0;
  /// What the sample counts for in the mean that a loss is.
  virtual int64_t weight(const Sample& /*sample*/) const { return 1; }

  virtual Reading read(const Model& model, const Batch& batch) const = 0;
  /// `answers` has one for each sample, and `loss` is the mean over them all.
  virtual Scores score(std::span<const Sample> samples, std::span<const Answer> answers,
                       double loss) const = 0;

  /// Gives the report's linear probes what they are to read from the layers, if anything.
  virtual void aim_probes(thaw::LayerBatch& /*probe*/, const at::Tensor& /*targets*/) const {}
  /// Whether a Reading has choices among classes.
  virtual bool has_classes() const { return false; }
  virtual OutputScale output_scale() const { return {}; }

 protected:
  explicit Task(std::vector<std::string> labels = {}) : labels_(std::move(labels)) {}

 private:
  std::vector<std::string> labels_;
};

/// The task of `train`, with the labels or the scale that its examples have.
std::unique_ptr<Task> make_task(const Table& train, const Anatomy& anatomy);

std::unique_ptr<Task> make_classify(const Table& train);
std::unique_ptr<Task> make_regress(const Table& train, const Anatomy& anatomy);
std::unique_ptr<Task> make_multi_label(const Table& train);
std::unique_ptr<Task> make_tag_tokens(const Table& train);
std::unique_ptr<Task> make_causal_lm();

}  // namespace finetune
