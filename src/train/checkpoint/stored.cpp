#include "train/checkpoint/stored.h"

#include <thaw/formats/safetensors.h>

#include "core/checksum.h"
#include "core/files.h"
#include "core/paths.h"
#include "formats/parsers.h"
#include "formats/sparse.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

constexpr size_t max_checksums_bytes = size_t{1} << 24;

bool is_missing(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() == fs::file_type::not_found;
}

}  // namespace

DamagedCheckpoint::DamagedCheckpoint(std::string_view caller, const fs::path& checkpoint,
                                     const std::string& damage)
    : Error(caller, concat(checkpoint, " is not a whole checkpoint: ", damage, ".")),
      damage_(damage) {}

std::vector<std::string> usual_files() {
  return {manifest_file, part_file(part_name::model), part_file(part_name::optimizer),
          part_file(part_name::random), part_file(part_name::tensors)};
}

void write_checkpoint(std::string_view caller, const fs::path& folder, const Manifest& manifest,
                      const std::map<std::string, StateDict>& tensors) {
  write_file(caller, folder / manifest_file, manifest_text(caller, manifest));
  std::map<std::string, StateDict> files;
  for (const auto& name : usual_files()) files[name] = {};
  for (const auto& [part, own] : tensors) {
    for (const auto& [name, tensor] : own) files[part_file(part)].insert(name, tensor);
  }
  std::string checksums;  // As `xxh128sum` prints them.
  for (const auto& [name, content] : files) {
    if (name != manifest_file) write_safetensors(folder / name, split_sparse_tensors(content));
    checksums += concat(file_checksum(caller, folder / name), "  ", name, "\n");
  }
  write_file(caller, folder / checksums_file, checksums);
}

std::map<std::string, std::string> read_checksums(std::string_view caller, const fs::path& file) {
  const std::string text = read_file(caller, file, max_checksums_bytes);
  auto lines = split(text, '\n');
  if (!lines.empty()) lines.pop_back();  // What follows the last line end.
  std::map<std::string, std::string> checksums;
  for (const std::string_view line : lines) {
    const size_t gap = line.find("  ");
    if (gap != line.npos && is_plain_file_name(line.substr(gap + 2))) {
      checksums.emplace(line.substr(gap + 2), line.substr(0, gap));
    }
  }
  return checksums;
}

StoredCheckpoint::StoredCheckpoint(std::string_view caller, fs::path path)
    : path_(std::move(path)) {
  refuse_dangling_link(caller, path_);
  refuse_newer_format(caller, path_ / manifest_file);
  const auto require = [&](const std::string& name) {
    if (is_missing(path_ / name)) throw DamagedCheckpoint(caller, path_, name + " is missing");
  };
  require(checksums_file);
  const auto checksums = read_checksums(caller, path_ / checksums_file);
  const auto verify = [&](const std::string& name) {
    if (files_.contains(name)) return;
    require(name);
    try {
      files_.emplace(name, Source::open(path_ / name, /*map=*/true));
    } catch (const Error& error) {
      fail(caller, error.cause());
    }
    if (!checksums.contains(name) || checksums.at(name) != file_checksum(caller, path_ / name)) {
      throw DamagedCheckpoint(caller, path_, name + " does not match its checksum");
    }
  };
  for (const auto& name : usual_files()) verify(name);
  try {
    manifest_ = read_manifest(caller, path_ / manifest_file);
  } catch (const Error& error) {
    throw DamagedCheckpoint(caller, path_, std::string(error.cause(), 0, error.cause().size() - 1));
  }
  for (const auto& [name, part] : manifest_.parts) {
    if (part.has_tensors) verify(part_file(name));
  }
}

StateDict StoredCheckpoint::part(const std::string& name) const {
  const Manifest::Part& part = manifest_.parts.at(name);
  StateDict saved = part.has_tensors ? parse_safetensors(files_.at(part_file(name))) : StateDict();
  saved.metadata() = part.texts;
  return saved;
}

}  // namespace thaw::detail
