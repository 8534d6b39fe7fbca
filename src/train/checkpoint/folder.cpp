#include "train/checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <iomanip>

#include <c10/util/ScopeExit.h>

#include "core/files.h"
#include "train/checkpoint/stored.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view step_prefix = "step-";
constexpr auto being_written = ".saving";
constexpr auto being_removed = ".removing";
constexpr auto this_run = "this run";

std::string checkpoint_name(int64_t step, int64_t repeat) {
  const auto name = concat(step_prefix, std::setfill('0'), std::setw(8), std::to_string(step));
  return repeat == 0 ? name : name + "." + std::to_string(repeat);
}

/// Those with the name of a checkpoint, oldest first.
std::vector<CheckpointEntry> list_steps(std::string_view caller, const fs::path& folder) {
  std::vector<CheckpointEntry> entries;
  for (const auto& name : list_folder(caller, folder)) {
    if (!name.starts_with(step_prefix)) continue;
    CheckpointEntry entry{.path = folder / name};
    const char* end = name.data() + name.size();
    const char* rest = std::from_chars(name.data() + step_prefix.size(), end, entry.step).ptr;
    if (rest != end) std::from_chars(rest + 1, end, entry.repeat);
    // Anything else, such as "step-00000100-best", is the user's.
    if (name == checkpoint_name(entry.step, entry.repeat)) entries.push_back(std::move(entry));
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

/// Whether thaw wrote it, however damaged it is now. One that cannot be looked into may be.
bool is_checkpoint(const fs::path& path) {
  std::error_code error;
  const auto status = fs::status(path, error);
  if (!fs::exists(status)) return is_listed(path);
  if (!fs::is_directory(status) || is_listed(path / being_removed)) return false;
  int files = 0;
  for (const auto& name : {std::string(manifest_file), std::string(checksums_file),
                           part_file(part_name::random), part_file(part_name::tensors)}) {
    const auto type = fs::symlink_status(path / name, error).type();
    files += type != fs::file_type::not_found ? 1 : 0;
  }
  return files >= 2 || is_newer_format(path / manifest_file);
}

bool is_real_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(path, ignored));
}

/// Of a checkpoint whose checksums have been hidden. They go last, as they say what to remove.
void finish_removal(std::string_view caller, const fs::path& checkpoint) {
  const auto name = checkpoint.filename();
  Ownership files(caller, checkpoint.parent_path(), this_run);
  for (const auto& file : usual_files()) files.record_own(name / file);
  for (const auto& [file, _] : read_checksums(caller, checkpoint / being_removed)) {
    files.record_own(name / file);
  }
  files.remove_all(name);
  files.record_own(name / being_removed);
  files.remove_all(name);
}

/// A hidden folder has no record yet, but only a checkpoint's files have such names in it.
void discard_hidden(std::string_view caller, const fs::path& folder, const fs::path& hidden) {
  if (!is_real_folder(folder / hidden)) return;
  Ownership files(caller, folder, this_run);
  files.record_temporaries(hidden);
  files.record_own(hidden / checksums_file);
  for (const auto& name : usual_files()) files.record_own(hidden / name);
  for (const auto& name : list_folder(caller, folder / hidden)) {
    if (is_part_file(name)) files.record_own(hidden / name);
  }
  files.remove_all(hidden);
}

/// What cannot be cleared now is tried again at the next save.
void try_to_clear(c10::function_ref<void()> clear) try { clear(); } catch (const Error& error) {
  log(LogLevel::warning, error.cause());
}

}  // namespace

std::vector<CheckpointEntry> find_checkpoints(std::string_view caller, const fs::path& folder) {
  if (is_listed(folder / manifest_file) && is_listed(folder / checksums_file)) {
    fail(caller, folder, " is one checkpoint. Give the folder above it, or this one to load().");
  }
  // A writer may replace the only one between the listing and the look into it.
  for (auto listed = list_steps(caller, folder);;) {
    auto entries = listed;
    std::erase_if(entries, [](const auto& entry) { return !is_checkpoint(entry.path); });
    auto again = list_steps(caller, folder);
    if (again == listed) return entries;
    listed = std::move(again);
  }
}

std::shared_ptr<CheckpointFolder> CheckpointFolder::take(std::string_view caller,
                                                         const fs::path& folder) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<CheckpointFolder>> taken;
  const std::lock_guard lock(mutex);
  std::erase_if(taken, [](const auto& entry) { return entry.expired(); });
  for (const auto& entry : taken) {
    if (auto held = entry.lock(); held && held->lock_.holds(folder)) return held;
  }
  auto held = std::make_shared<CheckpointFolder>(caller, folder);
  taken.push_back(held);
  return held;
}

void clear_leftovers(std::string_view caller, const fs::path& folder) {
  // Version 1 moved a checkpoint to the second of these to remove it.
  for (const char* hidden : {being_written, being_removed}) {
    try_to_clear([&] { discard_hidden(caller, folder, hidden); });
  }
  for (const auto& entry : list_steps(caller, folder)) {
    if (is_real_folder(entry.path) && is_listed(entry.path / being_removed)) {
      try_to_clear([&] { finish_removal(caller, entry.path); });
    }
  }
}

CheckpointEntry publish_checkpoint(std::string_view caller, const fs::path& folder, int64_t step,
                                   c10::function_ref<void(const fs::path&)> write) {
  const auto others = list_steps(caller, folder);
  CheckpointEntry entry{.step = step};
  for (const auto& other : others) {
    if (other.step == step) entry.repeat = other.repeat + 1;
  }
  entry.path = folder / checkpoint_name(step, entry.repeat);

  Ownership(caller, folder, this_run).check_replaceable(being_written, "Move it away.");
  const auto discard_draft = c10::make_scope_exit(
      [&] { try_to_clear([&] { discard_hidden(caller, folder, being_written); }); });
  write(folder / being_written);
  rename_path(caller, folder / being_written, entry.path);
  sync_folder(caller, folder);
  if (others.empty()) try_to_clear([&] { sync_folder(caller, folder / ".."); });
  return entry;
}

void remove_checkpoint(std::string_view caller, const fs::path& checkpoint) {
  if (!is_real_folder(checkpoint)) return;
  if (is_listed(checkpoint / checksums_file)) {
    rename_path(caller, checkpoint / checksums_file, checkpoint / being_removed);
  } else {
    write_file(caller, checkpoint / being_removed, "");
  }
  finish_removal(caller, checkpoint);
}

void set_aside(std::string_view caller, const fs::path& checkpoint) {
  fs::path aside = checkpoint.string() + ".damaged";
  for (int count = 2; is_listed(aside); ++count) {
    aside = concat(checkpoint.string(), ".damaged-", count);
  }
  rename_path(caller, checkpoint, aside);
  log(LogLevel::warning, "The damaged checkpoint ", checkpoint, " is now ", aside, ".");
}

}  // namespace thaw::detail
