// Saving a training run so that it resumes bit for bit, whenever it is killed.
//
//     thaw::Checkpointer checkpoints("run", model, {.optimizer = &optimizer, .rng = &rng});
//     for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps;) {
//       train_one_step(step);
//       if (++step % 100 == 0) checkpoints.save({.step = step});
//     }
//
// A Checkpointer owns nothing that it saves: the model and whatever the options point to must
// outlive it. One run at a time may save into a folder, and no thread may train during a call.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>
#include <thaw/train/ranks.h>
#include <thaw/train/sampler.h>

namespace torch::optim {
class Optimizer;
}

namespace thaw {

class Freezer;
class RngTracker;

/// How far a run has come, and whatever else its loop needs to go on.
struct Progress {
  int64_t step = 0;                          ///< The steps that are done, so the next one to run.
  DataPosition data = {};                    ///< Where the next batch begins.
  std::map<std::string, double> numbers;     ///< Your own. They come back exactly.
  std::map<std::string, std::string> texts;  ///< Your own, in UTF-8.
  StateDict tensors;                         ///< Your own. They come back on the CPU.
};

struct CheckpointOptions {
  /// SGD, Adagrad, RMSprop, Adam, AdamW or thaw::AdamW, over parameters of the model. Its state is
  /// saved; its groups and their options, such as learning rates, stay as the program sets them.
  torch::optim::Optimizer* optimizer = nullptr;
  /// Saves the phase of a schedule that follows a metric.
  Freezer* freezer = nullptr;
  /// Saves its streams. The default generators are always saved.
  RngTracker* rng = nullptr;
  /// How many checkpoints stay in the folder.
  int64_t keep = 3;
  /// What must not change during a run, such as the batch size or a hash of the data. A checkpoint
  /// with other settings is refused, and the error names them.
  std::map<std::string, std::string> settings;
  /// The processes of a data-parallel run, all of which must make each call. Null for one process.
  const Ranks* ranks = nullptr;
};

class THAW_API Checkpointer {
 public:
  /// Touches no file. An optimizer that cannot be saved, such as LBFGS, is an error.
  Checkpointer(std::filesystem::path folder, ModuleRef model, CheckpointOptions options = {});

  /// Writes FOLDER/step-N, removes the oldest beyond `keep`, and returns the path. After a crash
  /// at any moment the checkpoint is whole or absent. Gradients are not saved, so call it between
  /// steps. It is an error if the folder holds a whole checkpoint of a later step.
  std::filesystem::path save(const Progress& progress) const;

  /// Loads the latest whole checkpoint, or returns nothing if the folder has no checkpoint. A
  /// damaged one is logged and passed over; it is an error if all are damaged.
  [[nodiscard]] std::optional<Progress> resume() const;

  /// Loads one checkpoint, from any folder. One that is damaged, or from another model, optimizer,
  /// settings or a newer format, is an error, and nothing has changed.
  Progress load(const std::filesystem::path& checkpoint) const;

 private:
  std::filesystem::path folder_;
  ModuleRef model_;
  CheckpointOptions options_;
};

/// The checkpoints in `folder`, oldest first and unverified. A missing folder has none.
THAW_API std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

}  // namespace thaw
