#include "train/checkpoint/write.h"

#include <ranges>

#include <thaw/formats/safetensors.h>

#include "core/checksum.h"
#include "core/files.h"
#include "core/json.h"
#include "formats/parsers.h"
#include "formats/sparse.h"
#include "train/checkpoint/stored.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

/// From the name of each file of frozen weights to what it holds.
std::map<std::string, FrozenWeights> frozen_files(const Manifest& manifest) {
  std::map<std::string, FrozenWeights> files;
  for (const auto& [_, weights] : manifest.frozen) {
    for (const auto& entry : weights) {
      if (!entry.second.file.empty()) files[entry.second.file].insert(entry);
    }
  }
  return files;
}

/// Links those of the `wanted` files that `source` has whole, and moves them on to `checksums`. The
/// rest, as on a file system without links, is still wanted.
void link_unchanged(std::string_view caller, const fs::path& source, const fs::path& folder,
                    std::map<std::string, FrozenWeights>& wanted,
                    std::map<std::string, std::string>& checksums) try {
  const auto known = read_checksums(caller, source / checksums_file);
  const auto is_whole = [&](const std::string& name) {
    std::error_code ignored;
    return known.contains(name) &&
           fs::is_regular_file(fs::symlink_status(source / name, ignored)) &&
           file_checksum(caller, source / name) == known.at(name);
  };
  if (!is_whole(manifest_file)) return;
  for (const auto& [name, weights] : frozen_files(read_manifest(caller, source / manifest_file))) {
    if (!wanted.contains(name) || wanted.at(name) != weights || !is_whole(name)) continue;
    std::error_code error;
    fs::create_hard_link(source / name, folder / name, error);
    if (error) fail_to(caller, "link", source / name, error);
    checksums[name] = known.at(name);
    wanted.erase(name);
  }
} catch (const Error& error) {
  log(LogLevel::debug, error.what());
}

/// The tensors of each safetensors file.
std::map<std::string, StateDict> plan_files(const Manifest& manifest,
                                            const std::map<std::string, StateDict>& tensors) {
  std::map<std::string, StateDict> files;
  for (const auto& name : usual_files()) {
    if (name != manifest_file) files[name] = {};
  }
  for (const auto& [part, own] : tensors) {
    if (own.empty()) continue;
    const auto frozen = manifest.frozen.find(part);
    StateDict& rest = files[part_file(part)];
    Json others = Json::array();
    for (const auto& [name, tensor] : own) {
      if (frozen == manifest.frozen.end() || !frozen->second.contains(name)) {
        rest.insert(name, tensor);
      } else if (const std::string& file = frozen->second.at(name).file; !file.empty()) {
        if (files[file].empty()) others.push_back(file);
        files[file].insert(name, tensor);
      }
    }
    if (!others.empty()) rest.metadata()[std::string(continued_key)] = others.dump();
  }
  return files;
}

}  // namespace

void write_checkpoint(std::string_view caller, const fs::path& folder, const Manifest& manifest,
                      const std::map<std::string, StateDict>& tensors,
                      const std::vector<CheckpointEntry>& earlier) {
  write_file(caller, folder / manifest_file, manifest_text(caller, manifest));
  std::map<std::string, std::string> checksums{
      {manifest_file, file_checksum(caller, folder / manifest_file)}};
  auto wanted = frozen_files(manifest);
  for (const auto& entry : std::views::reverse(earlier)) {
    if (!wanted.empty()) link_unchanged(caller, entry.path, folder, wanted, checksums);
  }
  for (const auto& [name, content] : plan_files(manifest, tensors)) {
    if (checksums.contains(name)) continue;
    write_safetensors(folder / name, split_sparse_tensors(content));
    checksums[name] = file_checksum(caller, folder / name);
  }
  std::string lines;  // As `xxh128sum` prints them.
  for (const auto& [name, checksum] : checksums) lines += concat(checksum, "  ", name, "\n");
  write_file(caller, folder / checksums_file, lines);
}

}  // namespace thaw::detail
