
#include <ATen/Parallel.h>

#include <thaw/core/lifetime.h>
#include <thaw/core/tree.h>
#include <thaw/train/checkpoint.h>

#include "core/files.h"
#include "core/launcher.h"
#include "train/checkpoint/delivery.h"
#include "train/checkpoint/frozen.h"
#include "train/checkpoint/parts.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/together.h"
#include "train/checkpoint/write.h"

namespace thaw {

namespace fs = std::filesystem;

namespace {

using detail::fail;
using detail::StoredCheckpoint;

void warn_if_inexact(const detail::Manifest& saved, int ranks, at::Device device) {
  const auto compare = [](const char* what, int64_t then, int64_t now) {
    if (then == now) return;
    detail::log(LogLevel::warning, "The number of ", what, " was ", then, " and is now ", now,
                ", so the run is no longer bit-exact.");
  };
  compare("ranks", saved.ranks, ranks);
  compare("threads", saved.threads, at::get_num_threads());
  if (saved.device.empty() || saved.device == device.str()) return;
  detail::log(LogLevel::warning, "The model was on ", saved.device, " and is now on ", device,
              ", so the run is no longer bit-exact.");
}

/// Nothing if the folder has no checkpoint.
std::optional<StoredCheckpoint> latest_whole(std::string_view caller, const fs::path& folder,
                                             const detail::OwnState& own_state) {
  auto entries = detail::find_checkpoints(caller, folder);
  for (size_t left = entries.size(); left-- > 0;) {
    const fs::path path = entries[left].path;
    try {
      return StoredCheckpoint(caller, path, own_state);
    } catch (const Error& error) {
      // It may only have been pruned meanwhile, by a writer in another process.
      if (auto now = detail::find_checkpoints(caller, folder); now != entries) {
        entries = std::move(now);
        left = entries.size();
        continue;
      }
      const auto* damaged = dynamic_cast<const detail::DamagedCheckpoint*>(&error);
      if (damaged == nullptr) throw;
      if (left == 0) {
        fail(caller, "no checkpoint in ", folder, " is whole. In ", path.filename(), ", ",
             damaged->damage(), ". Restore one from a copy, or train into another folder.");
      }
      detail::log(LogLevel::warning, "Passing over the damaged checkpoint ", path, ": ",
                  damaged->damage(), ".");
    }
  }
  return std::nullopt;
}

/// The objects that the options point at, of those that have a Lifetime.
class Borrowed {
 public:
  explicit Borrowed(const CheckpointOptions& options) {
    add("the optimizer", options.optimizer);
    add("the Freezer", options.freezer);
    add("the RngTracker", options.rng);
    add("the World or other Ranks", options.ranks);
    for (const auto& [name, optimizer] : options.optimizers) {
      add("the optimizer " + detail::quote(name), optimizer);
    }
    for (const auto& [name, ref] : options.state) {
      add("the state " + detail::quote(name), ref.state().get());
    }
  }

  void check(std::string_view caller) const {
    for (const auto& [description, life] : lives_) {
      if (!life.expired()) continue;
      fail(caller, description, " that it was given has since been destroyed or moved from.");
    }
  }

 private:
  template <class Object>
  void add(std::string description, const Object* object) {
    if (const auto* lifetime = dynamic_cast<const detail::Lifetime*>(object)) {
      lives_.emplace_back(std::move(description), watch_lifetime(*lifetime));
    }
  }

  std::vector<std::pair<std::string, std::weak_ptr<const void>>> lives_;
};

}  // namespace

struct Checkpointer::Run {
  const Ranks& ranks(std::string_view caller) const {
    static const OneProcess alone;
    model.check_alive(caller);
    borrowed.check(caller);
    if (options.ranks == nullptr && detail::is_one_of_several_ranks()) {
      fail(caller, "this process is one of several ranks, and the Checkpointer was not given ",
           "them. Give it {.ranks = &world} and call it on every rank, or a thaw::OneProcess if ",
           "this rank has a run of its own.");
    }
    return options.ranks ? *options.ranks : alone;
  }

  detail::Retention retention(std::string_view caller) const {
    return {caller, folder, model, options, *own_checkpoints, detail::own_state_of(parts)};
  }

  fs::path publish(std::string_view caller, const Progress& progress,
                   std::map<std::string, StateDict> states) {
    detail::Manifest manifest{.progress = progress,
                              .settings = options.settings,
                              .best = options.best,
                              .frozen = detail::find_frozen(parts, states),
                              .ranks = ranks(caller).size(),
                              .threads = at::get_num_threads(),
                              .device = device_of(model).str()};
    for (const auto& part : parts) manifest.parts[part.name].per_rank = part.state->is_per_rank();
    states[detail::part_name::tensors] = progress.tensors;
    for (const auto& [name, state] : states) {
      manifest.parts[name].has_tensors = !state.empty();
      manifest.parts[name].texts = state.metadata().shareable();
    }

    // A save that is refused does not keep the folder from its owner.
    auto taken = detail::CheckpointFolder::take(caller, folder);
    const std::lock_guard lock(taken->mutex());
    retention(caller).check_may_save(progress.step);
    held = taken;
    detail::clear_leftovers(caller, folder);
    const auto entry =
        detail::publish_checkpoint(caller, folder, progress.step, [&](const auto& draft) {
          detail::write_checkpoint(caller, draft, manifest, states,
                                   detail::find_checkpoints(caller, folder));
          own_checkpoints->add(draft, options.settings);
        });
    retention(caller).prune(entry);
    return entry.path;
  }

  /// No rank changes anything unless all can. Rank 0 may have `opened` it already.
  Progress load(std::string_view caller, const fs::path& path,
                std::optional<StoredCheckpoint> opened) const {
    const Ranks& all = ranks(caller);
    const StoredCheckpoint stored = detail::open_on_all_ranks(
        caller, all, path, detail::own_state_of(parts), std::move(opened));
    std::vector<Stateful::Commit> commits;
    Progress progress;
    detail::run_on_all_ranks(caller, all, [&] {
      const auto changes = detail::list_changes(stored.manifest().settings, options.settings);
      if (!changes.empty()) fail(caller, path, " was saved with other settings: ", changes, ".");
      commits = detail::prepare_parts(caller, stored, all.rank(), parts);
      progress = stored.manifest().progress;
      progress.tensors = stored.part(caller, detail::part_name::tensors).clone();
    });
    detail::run_on_all_ranks(caller, all, [&] {
      for (const auto& commit : commits) commit();
      if (all.rank() > 0) return;
      warn_if_inexact(stored.manifest(), all.size(), device_of(model));
      for (const auto& damage : stored.made_up_for()) {
        detail::log(LogLevel::warning, "In ", path, ", ", damage,
                    ". The model already had that weight.");
      }
      if (std::error_code ignored;
          fs::equivalent(path / "..", folder, ignored) || path.parent_path() == folder) {
        retention(caller).adopt();
        own_checkpoints->note_resume();
      }
    });
    return progress;
  }

  /// As the user wrote it, while that names the same folder.
  const fs::path& shown_folder() const { return fs::absolute(given) == folder ? given : folder; }

  fs::path given;
  StoredModuleRef model;
  CheckpointOptions options;
  fs::path folder = fs::absolute(given);
  std::vector<detail::RunPart> parts = detail::list_parts(model, options);
  std::shared_ptr<detail::RunCheckpoints> own_checkpoints = detail::RunCheckpoints::of(model);
  std::shared_ptr<detail::CheckpointFolder> held;
  Borrowed borrowed{options};
};

Checkpointer::Checkpointer(const fs::path& folder, const StoredModuleRef& model,
                           CheckpointOptions options) {
  constexpr auto caller = "Checkpointer";
  if (folder.empty()) fail(caller, "the folder's path is empty.");
  if (options.keep < 1) fail(caller, "keep is ", options.keep, "; it must be at least 1.");
  if (options.best && (options.best->metric.empty() || options.best->keep < 1)) {
    fail(caller, "`best` needs the name of a metric, and a keep of at least 1.");
  }
  run_ = std::make_shared<Run>(Run{folder, model, std::move(options)});
  detail::check_falls_are_saved(caller, run_->options);
  detail::note_bases(run_->parts);
}

fs::path Checkpointer::save(const Progress& progress) const {
  constexpr auto caller = "Checkpointer::save";
  const Ranks& ranks = run_->ranks(caller);
  detail::check_falls_are_saved(caller, run_->options);  // A scheduler may have been made since.
  auto states = detail::gather_parts(caller, ranks, run_->parts);
  return run_->shown_folder() / detail::run_on_first_rank(caller, ranks, [&] {
           if (progress.step < 0) {
             fail(caller, "the step is ", progress.step, "; it must not be negative.");
           }
           return run_->publish(caller, progress, std::move(states)).filename().string();
         });
}

std::optional<Progress> Checkpointer::resume() const {
  constexpr auto caller = "Checkpointer::resume";
  const Ranks& ranks = run_->ranks(caller);
  std::optional<StoredCheckpoint> stored;
  const auto name = detail::run_on_first_rank(caller, ranks, [&] {
    stored = latest_whole(caller, run_->folder, detail::own_state_of(run_->parts));
    return stored ? stored->path().filename().string() : "";
  });
  if (name.empty()) {
    detail::run_on_all_ranks(caller, ranks, [&] {
      if (ranks.rank() == 0 ||
          !latest_whole(caller, run_->folder, detail::own_state_of(run_->parts)))
        return;
      fail(caller, run_->folder, " has a checkpoint on the machine of rank ", ranks.rank(),
           ", and none on that of rank 0. Start rank 0 there, or copy the folder to its machine.");
    });
    return std::nullopt;
  }
  auto progress = run_->load(caller, run_->folder / name, std::move(stored));
  if (ranks.rank() == 0)
    detail::log(LogLevel::info, "Resumed from ", run_->shown_folder() / name, ".");
  return progress;
}

Progress Checkpointer::load(const fs::path& checkpoint) const {
  return run_->load("Checkpointer::load", checkpoint, std::nullopt);
}

std::optional<fs::path> Checkpointer::best() const {
  constexpr auto caller = "Checkpointer::best";
  if (!run_->options.best) fail(caller, "the options name no metric in `best`.");
  const auto name = detail::run_on_first_rank(caller, run_->ranks(caller), [&] {
    return run_->retention(caller).best().value_or("").filename().string();
  });
  return name.empty() ? std::nullopt : std::optional(run_->shown_folder() / name);
}

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& entry : detail::find_checkpoints("list_checkpoints", folder)) {
    paths.push_back(entry.path);
  }
  return paths;
}

void remove_checkpoints(const fs::path& folder) {
  constexpr auto caller = "remove_checkpoints";
  detail::refuse_dangling_link(caller, folder);
  if (!detail::is_listed(folder)) return;
  const auto taken = detail::CheckpointFolder::take(caller, folder);
  const std::lock_guard lock(taken->mutex());
  detail::clear_leftovers(caller, folder);
  for (const auto& entry : detail::find_checkpoints(caller, folder)) {
    detail::refuse_newer_format(caller, entry.path / detail::manifest_file);
    detail::remove_checkpoint(caller, entry.path);
  }
}

}  // namespace thaw
