// Running a model over examples that it does not train on.
#pragma once

#include <functional>

#include <thaw/train/ranks.h>

#include "data.h"

namespace finetune {

/// Is given each batch. Returns whether to go on.
using ReadingVisitor = std::function<bool(const Rows& rows, const Reading& reading)>;

/// Leaves the model in eval mode.
void read_batches(const Model& model, const Dataset& examples, const std::vector<Rows>& batches,
                  const ReadingVisitor& visit);

struct Measurement {
  double loss = 0;
  Scores scores;
};

/// The ranks share the work, and all get the same result. There is none if `visit` stops it, which
/// only a process alone may do.
std::optional<Measurement> measure(const Model& model, const Dataset& examples, size_t batch_size,
                                   const thaw::Ranks& ranks, const ReadingVisitor& visit = {});

/// Measures, tells the user, and leaves the model in training mode.
Validation validate(const Model& model, const Dataset& examples, int64_t step, size_t batch_size,
                    const thaw::Ranks& ranks);

}  // namespace finetune
