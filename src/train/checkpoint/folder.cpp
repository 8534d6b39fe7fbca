#include "train/checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iomanip>
#include <ranges>

#define XXH_INLINE_ALL
#include <c10/util/ScopeExit.h>
#include <xxhash.h>

#include "core/files.h"
#include "core/messages.h"
#include "train/checkpoint/manifest.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view step_prefix = "step-";
constexpr auto being_written = ".saving";
constexpr auto being_removed = ".removing";
constexpr auto checksummed_files = {checkpoint_file::manifest, checkpoint_file::model,
                                    checkpoint_file::optimizer, checkpoint_file::random,
                                    checkpoint_file::tensors};

std::string checkpoint_name(int64_t step, int64_t repeat) {
  const auto name = concat(step_prefix, std::setfill('0'), std::setw(8), std::to_string(step));
  return repeat == 0 ? name : name + "." + std::to_string(repeat);
}

std::optional<CheckpointEntry> parse_checkpoint_name(const fs::path& path) {
  const std::string name = path.filename();
  if (!name.starts_with(step_prefix)) return std::nullopt;
  CheckpointEntry entry{.path = path};
  const char* end = name.data() + name.size();
  const char* rest = std::from_chars(name.data() + step_prefix.size(), end, entry.step).ptr;
  if (rest != end) std::from_chars(rest + 1, end, entry.repeat);
  // Anything else, such as "step-00000100-best", is the user's.
  if (name != checkpoint_name(entry.step, entry.repeat)) return std::nullopt;
  return entry;
}

/// The line that `xxh128sum FILE` prints.
std::string checksum_line(std::string_view caller, const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  std::vector<char> block(size_t{1} << 18);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    XXH3_128bits_update(&state, block.data(), file.gcount());
  }
  if (!file.eof()) fail(caller, "cannot read ", path, ".");
  const auto hash = XXH3_128bits_digest(&state);
  std::ostringstream line;
  line.imbue(std::locale::classic());
  line << std::hex << std::setfill('0') << std::setw(16) << hash.high64 << std::setw(16)
       << hash.low64 << "  " << path.filename().string() << "\n";
  return line.str();
}

void discard_folder(const fs::path& path) {
  std::error_code ignored;  // The next save tries again.
  fs::remove_all(path, ignored);
}

void rename_folder(std::string_view caller, const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail(caller, "cannot rename ", from, " to ", to, ": ", error.message(), ".");
}

/// Out of the way of resuming, but not deleted: the fault may lie with the disk and pass.
void set_aside(std::string_view caller, const fs::path& checkpoint) {
  fs::path aside = checkpoint.string() + ".damaged";
  for (int count = 2; fs::exists(aside); ++count) {
    aside = concat(checkpoint.string(), ".damaged-", count);
  }
  rename_folder(caller, checkpoint, aside);
  log(LogLevel::warning, "The damaged checkpoint ", checkpoint, " is now ", aside, ".");
}

void remove_checkpoint(std::string_view caller, const fs::path& checkpoint) {
  const auto hidden = checkpoint.parent_path() / being_removed;
  rename_folder(caller, checkpoint, hidden);
  discard_folder(hidden);
}

/// `others` are all but the checkpoint of `step` that was just published.
void tidy_checkpoints(std::string_view caller, const std::vector<CheckpointEntry>& others,
                      int64_t step, int64_t keep) {
  int64_t kept = 1;
  for (const auto& entry : std::views::reverse(others)) {
    if (entry.step > step) {
      set_aside(caller, entry.path);
    } else if (entry.step == step || kept == keep) {
      remove_checkpoint(caller, entry.path);
    } else {
      step = entry.step;
      ++kept;
    }
  }
}

}  // namespace

std::vector<CheckpointEntry> find_checkpoints(std::string_view caller, const fs::path& folder) {
  std::vector<CheckpointEntry> entries;
  std::error_code error;
  if (fs::exists(folder / checkpoint_file::manifest, error) &&
      fs::exists(folder / checkpoint_file::checksums, error)) {
    fail(caller, folder, " is one checkpoint. Give the folder above it, or this one to load().");
  }
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    if (const auto entry = parse_checkpoint_name(at->path())) entries.push_back(*entry);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    fail(caller, "cannot list ", folder, ": ", error.message(), ".");
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

std::optional<std::string> find_damage(std::string_view caller, const fs::path& checkpoint) {
  refuse_newer_format(caller, checkpoint);
  const char* reading = checkpoint_file::checksums;
  try {
    const auto checksums = read_file(caller, checkpoint / reading, 4096);
    for (const char* file : checksummed_files) {
      reading = file;
      if (checksums.find(checksum_line(caller, checkpoint / file)) == std::string::npos) {
        return concat(file, " does not match its checksum");
      }
    }
  } catch (const Error&) {
    return concat(reading, " is missing or cannot be read");
  }
  return std::nullopt;
}

fs::path publish_checkpoint(std::string_view caller, const fs::path& folder, int64_t step,
                            int64_t keep, c10::function_ref<void(const fs::path&)> write) {
  const auto others = find_checkpoints(caller, folder);
  int64_t repeat = 0;
  for (const auto& other : others) {
    if (other.step == step) repeat = other.repeat + 1;
    if (other.step > step && !find_damage(caller, other.path)) {
      fail(caller, "step ", step, " would be hidden by the later checkpoint ", other.path,
           ". Resume from that one, remove it, or save into another folder.");
    }
  }

  const auto draft = folder / being_written;
  discard_folder(draft);
  discard_folder(folder / being_removed);
  const auto discard_draft = c10::make_scope_exit([&] { discard_folder(draft); });
  write(draft);
  std::string checksums;
  for (const char* file : checksummed_files) checksums += checksum_line(caller, draft / file);
  write_file(caller, draft / checkpoint_file::checksums, checksums);

  auto checkpoint = folder / checkpoint_name(step, repeat);
  rename_folder(caller, draft, checkpoint);
  sync_folder(caller, folder);
  try {
    if (others.empty()) sync_folder(caller, folder / "..");
    tidy_checkpoints(caller, others, step, keep);
  } catch (const Error& error) {  // The checkpoint stands, so the run may go on.
    log(LogLevel::warning, error.what());
  }
  return checkpoint;
}

}  // namespace thaw::detail
