#include "train/checkpoint/retention.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include <thaw/core/tree.h>
#include <thaw/weights/load.h>

#include "compat/tensor.h"
#include "core/checksum.h"
#include "formats/parsers.h"
#include "train/checkpoint/frozen.h"
#include "train/checkpoint/parts.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

struct WholeCheckpoint {
  CheckpointEntry entry;
  std::map<std::string, double> numbers;
  std::optional<KeepBest> criterion;
};

/// Nothing if it is damaged.
std::optional<WholeCheckpoint> verified(const Retention& run, const CheckpointEntry& entry) try {
  const StoredCheckpoint stored(run.caller, entry.path, run.own_state);
  return WholeCheckpoint{entry, stored.manifest().progress.numbers, stored.manifest().best};
} catch (const DamagedCheckpoint&) {
  return std::nullopt;
}

/// How the run that saved it differs from this one, as a clause.
std::optional<std::string> find_run_difference(const Retention& run, const fs::path& checkpoint) {
  auto saved = read_manifest(run.caller, checkpoint / manifest_file);
  if (const auto changes = list_changes(saved.settings, run.options.settings); !changes.empty()) {
    return "with other settings: " + changes;
  }
  StateDict own = state_dict(run.model);
  const FrozenWeights& frozen = saved.frozen[part_name::model];
  auto difference = find_layout_difference(frozen, own);
  if (!difference) {
    for (const auto& [name, _] : frozen) own.erase(name);
    const auto file = Source::open(checkpoint / part_file(part_name::model), /*map=*/true);
    difference = find_model_difference(parse_safetensors(file), own);
  }
  return difference ? std::optional("of another model: " + *difference) : std::nullopt;
}

/// Those that have the metric, the best first. Of equals the earliest step wins, in its last save.
std::vector<WholeCheckpoint> ranked(std::vector<WholeCheckpoint> all, const KeepBest& best) {
  std::erase_if(all, [&](const auto& each) {
    return !each.numbers.contains(best.metric) || std::isnan(each.numbers.at(best.metric));
  });
  std::ranges::sort(all, {}, [&](const auto& each) {
    const double value = each.numbers.at(best.metric);
    return std::tuple(best.maximize ? -value : value, each.entry.step, -each.entry.repeat);
  });
  return all;
}

void warn_on_failure(c10::function_ref<void()> work) try { work(); } catch (const Error& error) {
  log(LogLevel::warning, "An old checkpoint stays: ", error.cause());
}

/// Empty if it cannot be read.
std::string fingerprint(const fs::path& checkpoint) try {
  return file_checksum("Checkpointer", checkpoint / checksums_file);
} catch (const Error&) {
  return "";
}

}  // namespace

std::shared_ptr<RunCheckpoints> RunCheckpoints::of(const ModuleRef& model) {
  // A model on the stack cannot be watched, but its tensors can: another at its address has others.
  struct Entry {
    std::optional<WeakTensor> first_tensor;
    std::shared_ptr<RunCheckpoints> own_checkpoints;
  };
  static std::mutex mutex;
  static auto& models = *new std::map<const void*, Entry>;

  StateDict tensors = named_parameters(model);
  if (tensors.empty()) tensors = named_buffers(model);
  std::optional<WeakTensor> first;
  if (!tensors.empty()) first.emplace(tensors.begin()->second);

  const std::lock_guard lock(mutex);
  std::erase_if(models, [](const auto& entry) {
    return entry.second.first_tensor && entry.second.first_tensor->expired();
  });
  Entry& entry = models[model.identity()];
  if (!entry.own_checkpoints || entry.first_tensor != first)
    entry = {first, std::make_shared<RunCheckpoints>()};
  return entry.own_checkpoints;
}

void RunCheckpoints::add(const fs::path& checkpoint, const Settings& settings) {
  auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  if (!key.empty()) checkpoints_.emplace(std::move(key), settings);
}

bool RunCheckpoints::has(const fs::path& checkpoint, const Settings& settings) const {
  const auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  const auto found = checkpoints_.find(key);
  return found != checkpoints_.end() && found->second == settings;
}

void RunCheckpoints::remove(const fs::path& checkpoint) {
  const auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  // Only once: another folder may hold its twin.
  if (const auto found = checkpoints_.find(key); found != checkpoints_.end()) {
    checkpoints_.erase(found);
  }
}

void Retention::adopt() const {
  for (const auto& entry : find_checkpoints(caller, folder)) {
    if (own_checkpoints.has(entry.path, options.settings)) continue;
    try {
      if (!find_run_difference(*this, entry.path))
        own_checkpoints.add(entry.path, options.settings);
    } catch (const Error& error) {  // Then it is not known to be this run's.
      log(LogLevel::debug, error.what());
    }
  }
}

void Retention::check_may_save(int64_t step) const {
  const auto entries = find_checkpoints(caller, folder);
  const bool has_own = std::ranges::any_of(entries, [&](const auto& entry) {
    return own_checkpoints.has(entry.path, options.settings);
  });
  for (const auto& entry : std::views::reverse(entries)) {
    if ((has_own && entry.step <= step) || !verified(*this, entry)) continue;
    const auto difference = has_own ? std::nullopt : find_run_difference(*this, entry.path);
    if (difference) {
      fail(caller, folder, " holds the checkpoints of another run, ", *difference,
           ". Save into another folder.");
    }
    if (entry.step > step) {
      fail(caller, "step ", step, " would be hidden by the later checkpoint ", entry.path,
           ". Resume from that one, or save into another folder.",
           options.best ? "" : " To keep the best checkpoint beside the latest, set `best`.");
    }
    // A resumed run may have had a second folder. It adds to that one, and removes nothing there.
    if (own_checkpoints.has_resumed()) return;
    fail(caller, folder, " holds the checkpoints of an earlier run. Continue it with resume(), ",
         "save into another folder, or start afresh with remove_checkpoints().");
  }
}

void Retention::prune(const CheckpointEntry& newest) const {
  std::vector<CheckpointEntry> own;
  warn_on_failure([&] {
    for (const auto& entry : find_checkpoints(caller, folder)) {
      if (entry > newest) {  // check_may_save has found it damaged.
        warn_on_failure([&] { set_aside(caller, entry.path); });
      } else if (own_checkpoints.has(entry.path, options.settings)) {
        own.push_back(entry);
      }
    }
  });
  const bool repeats = std::ranges::adjacent_find(own, {}, &CheckpointEntry::step) != own.end();
  if (std::ssize(own) <= options.keep && !repeats) return;

  std::vector<WholeCheckpoint> whole;
  for (const auto& entry : own) {
    warn_on_failure([&] {
      if (auto checkpoint = verified(*this, entry)) {
        whole.push_back(std::move(*checkpoint));
      } else {
        set_aside(caller, entry.path);
      }
    });
  }
  std::map<int64_t, fs::path> latest;
  for (const auto& each : std::views::reverse(whole)) {
    if (std::ssize(latest) < options.keep) latest.emplace(each.entry.step, each.entry.path);
  }
  std::set<fs::path> kept;
  for (const auto& [_, path] : latest) kept.insert(path);
  // The winners by another metric stay too, whichever Checkpointer saved them.
  std::map<std::pair<std::string, bool>, KeepBest> criteria;
  const auto add_criterion = [&](const std::optional<KeepBest>& best) {
    if (best) criteria.insert_or_assign({best->metric, best->maximize}, *best);
  };
  for (const auto& each : whole) add_criterion(each.criterion);
  add_criterion(options.best);
  for (const auto& [key, best] : criteria) {
    auto order = ranked(whole, best);
    const auto is_it = [&key = key](const std::optional<KeepBest>& other) {
      return other && std::pair(other->metric, other->maximize) == key;
    };
    if (!is_it(options.best))
      std::erase_if(order, [&](const auto& each) { return !is_it(each.criterion); });
    for (const auto& each : std::views::take(order, best.keep)) kept.insert(each.entry.path);
  }
  for (const auto& each : whole) {
    const fs::path& path = each.entry.path;
    if (kept.contains(path)) continue;
    own_checkpoints.remove(path);
    warn_on_failure([&] { remove_checkpoint(caller, path); });
  }
}

std::optional<fs::path> Retention::best() const {
  std::vector<WholeCheckpoint> whole;
  for (const auto& entry : find_checkpoints(caller, folder)) {
    if (auto checkpoint = verified(*this, entry)) whole.push_back(std::move(*checkpoint));
  }
  const auto order = ranked(whole, *options.best);
  if (!order.empty()) return order.front().entry.path;
  std::vector<std::string> names;
  if (!whole.empty()) {
    for (const auto& [name, _] : whole.back().numbers) names.push_back(name);
  }
  if (!names.empty() && std::ranges::count(names, options.best->metric) == 0) {
    fail(caller, "no checkpoint has the number ", quote(options.best->metric), ".",
         suggest(options.best->metric, names));
  }
  return std::nullopt;
}

}  // namespace thaw::detail
