#include <ATen/Parallel.h>

#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/freeze/freezer.h>
#include <thaw/train/checkpoint.h>
#include <thaw/weights/load.h>

#include "core/messages.h"
#include "train/checkpoint/folder.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/optimizer_state.h"
#include "train/checkpoint/other_ranks.h"
#include "train/checkpoint/random_state.h"
#include "train/checkpoint/together.h"

namespace thaw {

namespace fs = std::filesystem;
namespace checkpoint_file = detail::checkpoint_file;

namespace {

using detail::fail;
using detail::quote;

class OneProcess final : public Ranks {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    return {std::string(bytes)};
  }
};

const Ranks& ranks_of(const CheckpointOptions& options) {
  static const OneProcess alone;
  return options.ranks ? *options.ranks : alone;
}

/// The manifest that this run would write, but for its progress.
detail::Manifest describe_run(std::string_view caller, const ModuleRef& model,
                              const CheckpointOptions& options) {
  detail::Manifest manifest{.settings = options.settings,
                            .has_tracker = options.rng != nullptr,
                            .ranks = ranks_of(options).size(),
                            .threads = at::get_num_threads()};
  if (options.optimizer)
    manifest.optimizer = detail::optimizer_kind(caller, model, *options.optimizer);
  if (options.freezer) manifest.freezer = options.freezer->state();
  return manifest;
}

void check_same_run(std::string_view caller, const fs::path& checkpoint,
                    const detail::Manifest& saved, const detail::Manifest& run) {
  const auto setting = [](const detail::Manifest& manifest, const std::string& name) {
    return manifest.settings.contains(name) ? quote(manifest.settings.at(name)) : "not set";
  };
  std::map<std::string, std::string> changed;
  std::ranges::set_symmetric_difference(saved.settings, run.settings,
                                        std::inserter(changed, changed.end()));
  std::string changes;
  for (const auto& [name, _] : changed) {
    changes += detail::concat(changes.empty() ? "" : "; ", name, " was ", setting(saved, name),
                              " and is now ", setting(run, name));
  }
  if (!changes.empty()) fail(caller, checkpoint, " was saved with other settings: ", changes, ".");

  if (run.optimizer && run.optimizer != saved.optimizer) {
    fail(caller, checkpoint, " was saved with ", saved.optimizer.value_or("no optimizer"),
         ", and this run has ", *run.optimizer, ".");
  }
  if (run.freezer && !saved.freezer) fail(caller, checkpoint, " was saved without a Freezer.");
  if (run.has_tracker && !saved.has_tracker) {
    fail(caller, checkpoint, " was saved without an RngTracker.");
  }
}

/// load_state_dict checks names and shapes, but would cast.
void check_same_dtypes(std::string_view caller, const fs::path& checkpoint, const StateDict& saved,
                       const ModuleRef& model) {
  for (const auto& [name, tensor] : state_dict(model)) {
    const auto* stored = saved.find(name);
    if (stored && stored->scalar_type() != tensor.scalar_type()) {
      fail(caller, checkpoint, " is from another model: ", quote(name), " is ",
           stored->scalar_type(), " there and ", tensor.scalar_type(), " here.");
    }
  }
}

void warn_if_inexact(const detail::Manifest& saved, const detail::Manifest& run) {
  const auto compare = [](const char* what, int64_t then, int64_t now) {
    if (then == now) return;
    detail::log(LogLevel::warning, "The number of ", what, " was ", then, " and is now ", now,
                ", so the run is no longer bit-exact.");
  };
  compare("ranks", saved.ranks, run.ranks);
  compare("threads", saved.threads, run.threads);
}

/// Loads a checkpoint that is known to be whole.
Progress load_whole(std::string_view caller, const fs::path& checkpoint, const ModuleRef& model,
                    const CheckpointOptions& options) {
  const auto read = [&](const char* file) {
    return read_state_dict(checkpoint / file, {.device = at::kCPU, .format = "safetensors"});
  };
  const auto run = describe_run(caller, model, options);
  auto saved = detail::read_manifest(caller, checkpoint);
  check_same_run(caller, checkpoint, saved, run);
  const auto weights = read(checkpoint_file::model);
  check_same_dtypes(caller, checkpoint, weights, model);

  detail::OptimizerStates optimizer_states;
  if (options.optimizer) {
    optimizer_states = detail::read_optimizer_states(caller, model, *options.optimizer,
                                                     read(checkpoint_file::optimizer));
  }
  // A rank that the saved run did not have keeps the streams that its program seeded.
  const int rank = ranks_of(options).rank();
  std::optional<detail::RankRandomState> random_state;
  if (rank < saved.ranks) random_state.emplace(read(checkpoint_file::random), rank);
  for (const auto& [name, tensor] : read(checkpoint_file::tensors)) {
    saved.progress.tensors.insert(name, tensor.clone());
  }

  // Only these two can still refuse, and each is all or nothing.
  if (options.freezer) options.freezer->load_state(*saved.freezer);
  try {
    load_state_dict(model, weights, {.adapt_names = false});
  } catch (const Error& error) {
    if (options.freezer) options.freezer->load_state(*run.freezer);
    const std::string_view cause = error.what();  // Its advice names options that we lack.
    fail(caller, checkpoint, " is from another model: ", cause.substr(0, cause.find(" To load")));
  }
  if (options.optimizer) options.optimizer->state() = std::move(optimizer_states);
  if (random_state) random_state->restore(options.rng);
  if (rank == 0) warn_if_inexact(saved, run);
  return std::move(saved.progress);
}

/// Empty if the folder has no checkpoint.
fs::path latest_whole(std::string_view caller, const fs::path& folder) {
  const auto entries = detail::find_checkpoints(caller, folder);
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const auto damage = detail::find_damage(caller, entry->path);
    if (!damage) return entry->path;
    if (std::next(entry) == entries.rend()) {
      fail(caller, "no checkpoint in ", folder, " is whole. In ", entry->path.filename(), ", ",
           *damage, ". Remove them to start afresh.");
    }
    detail::log(LogLevel::warning, "Passing over the damaged checkpoint ", entry->path, ": ",
                *damage, ".");
  }
  return {};
}

}  // namespace

Checkpointer::Checkpointer(fs::path folder, ModuleRef model, CheckpointOptions options)
    : folder_(std::move(folder)), model_(std::move(model)), options_(std::move(options)) {
  constexpr auto caller = "Checkpointer";
  if (folder_.empty()) fail(caller, "the folder's path is empty.");
  if (options_.keep < 1) fail(caller, "keep is ", options_.keep, "; it must be at least 1.");
  describe_run(caller, model_, options_);
}

fs::path Checkpointer::save(const Progress& progress) const {
  constexpr auto caller = "Checkpointer::save";
  const auto& ranks = ranks_of(options_);
  if (!options_.ranks && detail::take_note_of_other_ranks()) {
    detail::log(LogLevel::warning, "This Checkpointer has no `ranks`, yet the process trains with ",
                "others. Give it {.ranks = &world} and call it on every rank, or their random ",
                "streams are lost and their saves can collide.");
  }
  const auto random_state = detail::gather_random_state(ranks, options_.rng);
  const auto write = [&](const fs::path& draft) {
    auto manifest = describe_run(caller, model_, options_);
    manifest.progress = progress;
    detail::write_manifest(caller, draft, manifest);
    write_safetensors(draft / checkpoint_file::model, state_dict(model_));
    write_safetensors(draft / checkpoint_file::optimizer,
                      options_.optimizer
                          ? detail::optimizer_state_dict(caller, model_, *options_.optimizer)
                          : StateDict());
    write_safetensors(draft / checkpoint_file::random, random_state);
    write_safetensors(draft / checkpoint_file::tensors, progress.tensors);
  };
  if (progress.step < 0) fail(caller, "the step is ", progress.step, "; it must not be negative.");
  const auto name = detail::run_on_first_rank(caller, ranks, [&] {
    const auto path =
        detail::publish_checkpoint(caller, folder_, progress.step, options_.keep, write);
    return path.filename().string();
  });
  return folder_ / name;
}

std::optional<Progress> Checkpointer::resume() const {
  constexpr auto caller = "Checkpointer::resume";
  const auto& ranks = ranks_of(options_);
  const auto name = detail::run_on_first_rank(
      caller, ranks, [&] { return latest_whole(caller, folder_).filename().string(); });
  if (name.empty()) return std::nullopt;

  Progress progress;
  detail::run_on_all_ranks(
      caller, ranks, [&] { progress = load_whole(caller, folder_ / name, model_, options_); });
  if (ranks.rank() == 0) detail::log(LogLevel::info, "Resumed from ", folder_ / name, ".");
  return progress;
}

Progress Checkpointer::load(const fs::path& checkpoint) const {
  constexpr auto caller = "Checkpointer::load";
  Progress progress;
  detail::run_on_all_ranks(caller, ranks_of(options_), [&] {
    if (const auto damage = detail::find_damage(caller, checkpoint)) {
      fail(caller, checkpoint, " is not a whole checkpoint: ", *damage, ".");
    }
    progress = load_whole(caller, checkpoint, model_, options_);
  });
  return progress;
}

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& entry : detail::find_checkpoints("list_checkpoints", folder)) {
    paths.push_back(entry.path);
  }
  return paths;
}

}  // namespace thaw
