// What each task makes of the rows of the input.
#pragma once

#include <memory>
#include <vector>

#include "arguments.h"
#include "model/trained.h"
#include "output.h"

namespace finetune::predict {

class Predictor {
 public:
  virtual ~Predictor() = default;

  /// How many rows it likes to get at once, to sort into batches of like length.
  virtual size_t rows_at_once() const = 0;
  /// Adds its keys to `predictions`, of which there is one for each of `examples`.
  virtual void predict(const std::vector<Example>& examples,
                       std::vector<Prediction>& predictions) = 0;
};

// Both arguments must outlive the result.

/// For classify, regress and multi-label.
std::unique_ptr<Predictor> make_labeller(const Trained& trained, const Arguments& arguments);
std::unique_ptr<Predictor> make_tagger(const Trained& trained, const Arguments& arguments);
std::unique_ptr<Predictor> make_generator(const Trained& trained, const Arguments& arguments);

}  // namespace finetune::predict
