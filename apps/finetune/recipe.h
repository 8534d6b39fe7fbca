// The choices that make up a run: where it starts, what thaws when, and how fast each part learns.
#pragma once

#include <optional>

#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/text/classifier.h>
#include <thaw/train/adamw.h>
#include <thaw/train/lr_schedule.h>

#include "arguments.h"

namespace finetune {

/// The parts of an encoder that thaw one by one, from the bottom up.
inline constexpr const char* all_layers = "embeddings, encoder.layer.*";

/// The pretrained encoder, or with --from-scratch the random one that the seed gives.
thaw::text::Encoder initial_encoder(const Arguments& arguments);

struct Recipe {
  Recipe(const Arguments& arguments, const thaw::text::EncoderConfig& config,
         int64_t steps_per_epoch);

  /// Refuses a schedule under which the head cannot train, and warns of thaws that cannot happen.
  void check_thaws(const thaw::text::SequenceClassifier& model, const thaw::Freezer& freezer,
                   bool validates) const;

  thaw::AdamW optimizer(const thaw::text::SequenceClassifier& model) const;

  /// A cache for the layers that stay frozen long enough to meet their examples again, if any do.
  std::optional<thaw::FrozenCache> cache(const thaw::text::SequenceClassifier& model,
                                         const thaw::Freezer& freezer, int64_t megabytes) const;

  int64_t steps_per_epoch;
  int64_t steps;
  double learning_rate;
  double head_learning_rate;
  double layer_decay;
  double max_gradient_norm = 1.0;
  thaw::FreezeSchedule freezing;
  thaw::LrSchedule rates;
};

}  // namespace finetune
