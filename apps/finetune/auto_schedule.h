// --schedule auto: what the library's AutoFreezer needs of a run, and what it gives the report.
#pragma once

#include <memory>
#include <vector>

#include <thaw/autofreeze/auto_freezer.h>

#include "data.h"
#include "recipe.h"
#include "report/results.h"

namespace finetune {

/// Call it once the model has its adapter, if it is to have one.
std::unique_ptr<thaw::AutoFreezer> make_auto_freezer(const Model& model, const Recipe& recipe,
                                                     const Data& data, const thaw::Ranks& ranks);

/// Empty for a Freezer that follows a fixed schedule.
std::vector<Decision> list_decisions(const thaw::Freezer& freezer);

/// Tells when more layers have thawed, so that the cache must be planned again.
class ThawWatch {
 public:
  /// `freezer` may be null.
  explicit ThawWatch(const thaw::AutoFreezer* freezer) : freezer_(freezer) {}

  /// Since the last call. The first call after a resume finds the thaws of the checkpoint.
  bool has_thawed();

 private:
  const thaw::AutoFreezer* freezer_;
  int64_t thawed_ = 0;
};

}  // namespace finetune
