// The examples of a run: read, split, tokenized and cut into batches.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "arguments.h"
#include "tasks/task.h"

namespace finetune {

/// Indices of a Dataset's samples.
using Rows = std::vector<size_t>;

struct Dataset {
  std::shared_ptr<const Task> task;
  int64_t pad_id = 0;
  std::vector<Sample> samples;

  size_t size() const { return samples.size(); }
  /// Fewer than the samples, where long ones are in several parts.
  int64_t examples() const;

  /// What the loss of these rows is a mean over.
  int64_t weight(std::span<const size_t> rows) const;
  Batch batch(std::span<const size_t> rows) const;
  /// The rows of each batch of a pass that only measures, with texts of like length together. Of
  /// more than `limit` samples it takes a fixed random choice.
  std::vector<Rows> pass(size_t batch_size, size_t limit = SIZE_MAX) const;
};

/// In order. Only the last part may have fewer than `size`.
std::vector<Rows> in_parts(const Rows& rows, size_t size);

struct Data {
  Purpose purpose;
  std::shared_ptr<const thaw::text::Tokenizer> tokenizer;
  Dataset train;
  /// These two may be empty.
  Dataset validation, test;

  const Task& task() const { return *train.task; }
};

/// The model that the run starts from.
Base base_of(const Arguments& arguments);

Data load_data(const Arguments& arguments, const Anatomy& anatomy);

}  // namespace finetune
