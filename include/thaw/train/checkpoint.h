// Saving a training run so that it resumes bit for bit, whenever it is killed.
//
//     thaw::Checkpointer checkpoints("run", model, {.optimizer = &optimizer, .rng = &rng});
//     for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps;) {
//       train_one_step(step);
//       if (++step % 100 == 0) checkpoints.save({.step = step});
//     }
//
// A Checkpointer owns nothing that it saves: the model and whatever the options point to must
// outlive it. No thread may train during a call.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>
#include <thaw/train/ranks.h>
#include <thaw/train/sampler.h>
#include <thaw/train/state_ref.h>

namespace torch::optim {
class Optimizer;
}

namespace thaw {

/// How far a run has come, and whatever else its loop needs to go on.
struct Progress {
  int64_t step = 0;                          ///< The steps that are done, so the next one to run.
  DataPosition data = {};                    ///< Where the next batch begins.
  std::map<std::string, double> numbers;     ///< Your own. They come back exactly.
  std::map<std::string, std::string> texts;  ///< Your own, in UTF-8.
  StateDict tensors;                         ///< Your own. They come back on the CPU.
};

/// Which checkpoints stay beside the latest ones.
struct KeepBest {
  /// A name in Progress::numbers. A checkpoint that lacks it, or has NaN there, does not compete.
  std::string metric;
  /// True for an accuracy, false for a loss.
  bool maximize = false;
  /// How many.
  int64_t keep = 1;
};

struct CheckpointOptions {
  /// SGD, Adagrad, RMSprop, Adam, AdamW or thaw::AdamW, over tensors of the model or of `state`.
  /// Its state and its learning rates are saved. Other options stay as the program sets them.
  torch::optim::Optimizer* optimizer = nullptr;
  /// A Freezer, for the phase of a schedule that follows a metric.
  Stateful* freezer = nullptr;
  /// An RngTracker. The default generators and global_rng() are always saved.
  Stateful* rng = nullptr;
  /// How many of the latest checkpoints stay in the folder.
  int64_t keep = 3;
  /// What must not change during a run, such as the batch size or a hash of the data. A checkpoint
  /// with other settings is refused, and the error names them.
  std::map<std::string, std::string> settings;
  /// The processes of a data-parallel run, all of which must make each call. It may be null only in
  /// a process that has no other ranks beside it.
  const Ranks* ranks = nullptr;
  /// Further optimizers, by name.
  std::map<std::string, torch::optim::Optimizer*> optimizers;
  /// Anything else, by name: {{"plateau", &scheduler}, {"engine", &mt19937}, {"replay", &yours}}.
  std::map<std::string, StateRef> state;
  std::optional<KeepBest> best;
};

/// Saves a whole run into a folder, and resumes it exactly.
class THAW_API Checkpointer {
 public:
  /// Touches no file. An optimizer that cannot be saved, such as LBFGS, is an error. A TorchScript
  /// model runs unoptimised from now on, so that its results do not depend on how long it has run.
  ///
  /// The base of an adapter is never saved as it is now, so load its weights first.
  Checkpointer(const std::filesystem::path& folder, const StoredModuleRef& model,
               CheckpointOptions options = {});

  /// Writes FOLDER/step-N, removes this run's oldest beyond `keep`, and returns the path. After a
  /// crash at any moment the checkpoint is whole or absent. Gradients are not saved, so call it
  /// between steps. It is an error if the folder is another run's, or holds a whole checkpoint of a
  /// later step. From the first save on, no other process can save into the folder.
  ///
  /// A frozen weight that has not changed is not written again: the checkpoint gets a hard link to
  /// the file that holds it.
  std::filesystem::path save(const Progress& progress) const;

  /// Loads the latest whole checkpoint, or returns nothing if the folder has no checkpoint. A
  /// damaged one is logged and passed over; it is an error if all are damaged, or one is
  /// unreadable.
  [[nodiscard]] std::optional<Progress> resume() const;

  /// Loads one checkpoint, from any folder. One that is damaged, or from another model, optimizer,
  /// settings, base of an adapter or a newer format, is an error, and nothing has changed.
  Progress load(const std::filesystem::path& checkpoint) const;

  /// The best whole checkpoint by the option `best`, if any has its metric yet.
  [[nodiscard]] std::optional<std::filesystem::path> best() const;

 private:
  struct Run;
  std::shared_ptr<Run> run_;
};

/// The checkpoints in `folder`, oldest first and unverified. A missing folder has none.
THAW_API std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

/// Removes them, whichever run saved them, and nothing else that the folder or they hold.
THAW_API void remove_checkpoints(const std::filesystem::path& folder);

}  // namespace thaw
