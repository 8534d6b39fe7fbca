// The choices that make up a run: what thaws when, and how fast each part learns.
#pragma once

#include <optional>

#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/train/adamw.h>
#include <thaw/train/lr_schedule.h>

#include "arguments.h"
#include "model/model.h"

namespace finetune {

struct Recipe {
  Recipe(const Arguments& arguments, const Anatomy& anatomy, int64_t steps_per_epoch);

  std::unique_ptr<thaw::Freezer> freezer(const Model& model) const;

  /// Refuses a schedule under which a new head cannot train, and warns of thaws that cannot happen.
  void check_thaws(const Model& model, const thaw::Freezer& freezer, bool validates) const;

  thaw::AdamW optimizer(const Model& model) const;

  /// A cache for the layers that stay frozen long enough to meet their examples again, if any do.
  std::optional<thaw::FrozenCache> cache(const Model& model, const thaw::Freezer& freezer,
                                         int64_t megabytes) const;

  Anatomy anatomy;
  int64_t steps_per_epoch;
  int64_t steps;
  double learning_rate;
  /// Of the model's new modules. Only beside an adapter is it another.
  double whole_learning_rate = 0;
  /// None for a language model, whose head is pretrained and may be its embeddings.
  std::optional<double> head_learning_rate;
  double layer_decay;
  double max_gradient_norm = 1.0;
  /// --schedule auto. `freezing` is then only what the evidence has no say in.
  bool is_automatic = false;
  thaw::FreezeSchedule freezing;
  thaw::LrSchedule rates;
};

}  // namespace finetune
