#include "train/checkpoint/stored.h"

#include "core/checksum.h"
#include "core/files.h"
#include "core/paths.h"
#include "formats/parsers.h"
#include "train/checkpoint/frozen.h"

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

StoredCheckpoint::StoredCheckpoint(std::string_view caller, fs::path path, OwnState own_state)
    : path_(std::move(path)), own_state_(std::move(own_state)) {
  refuse_dangling_link(caller, path_);
  refuse_newer_format(caller, path_ / manifest_file);
  if (is_missing(path_ / checksums_file)) {
    throw DamagedCheckpoint(caller, path_, concat(checksums_file, " is missing"));
  }
  checksums_ = read_checksums(caller, path_ / checksums_file);
  const auto verify = [&](const std::string& name) {
    if (const auto damage = try_open(caller, name)) throw DamagedCheckpoint(caller, path_, *damage);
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
  for (const auto& [name, _] : manifest_.frozen) open_frozen(caller, name);
}

StoredCheckpoint::StoredCheckpoint(std::string_view caller, fs::path path, OwnState own_state,
                                   std::map<std::string, Source> files)
    : path_(std::move(path)),
      own_state_(std::move(own_state)),
      manifest_(parse_manifest(caller, files.at(manifest_file).bytes(), path_ / manifest_file)),
      files_(std::move(files)) {}

std::optional<std::string> StoredCheckpoint::try_open(std::string_view caller,
                                                      const std::string& name) {
  if (files_.contains(name)) return std::nullopt;
  if (!is_plain_file_name(name) || is_missing(path_ / name)) return printable(name) + " is missing";
  const Source source = [&] {
    try {
      return Source::open(path_ / name, /*map=*/true);
    } catch (const Error& error) {
      fail(caller, error.cause());
    }
  }();
  if (!checksums_.contains(name) || checksums_.at(name) != file_checksum(caller, path_ / name)) {
    return printable(name) + " does not match its checksum";
  }
  files_.emplace(name, source);
  return std::nullopt;
}

void StoredCheckpoint::open_frozen(std::string_view caller, const std::string& part) {
  std::optional<StateDict> own;
  for (const auto& [name, weight] : manifest_.frozen.at(part)) {
    const auto damage = weight.file.empty() ? std::nullopt : try_open(caller, weight.file);
    if (!damage) continue;
    if (!own) own = own_state_(part);
    if (!own->contains(name) || fingerprint_of(own->at(name)) != weight.fingerprint) {
      throw DamagedCheckpoint(caller, path_, *damage);
    }
    made_up_for_.push_back(*damage);
  }
}

StateDict StoredCheckpoint::part(std::string_view caller, const std::string& name) const {
  const Manifest::Part& part = manifest_.parts.at(name);
  StateDict saved = part.has_tensors ? parse_safetensors(files_.at(part_file(name))) : StateDict();
  saved.metadata() = part.texts;
  if (!manifest_.frozen.contains(name)) return saved;

  FrozenWeights unsaved;
  for (const auto& [tensor, weight] : manifest_.frozen.at(name)) {
    if (!files_.contains(weight.file)) {
      unsaved.emplace(tensor, weight);
    } else if (!saved.contains(tensor)) {
      // Tied names must come from one reading of their file, to stay tied.
      for (const auto& [each, values] : parse_safetensors(files_.at(weight.file)))
        saved.set(each, values);
    }
  }
  if (unsaved.empty()) return saved;

  const StateDict own = own_state_(name);
  if (const auto difference = find_layout_difference(unsaved, own)) {
    fail(caller, path_, " is from another model: ", *difference, ".");
  }
  std::vector<std::string> others;
  for (const auto& [tensor, weight] : unsaved) {
    if (fingerprint_of(own.at(tensor)) != weight.fingerprint) others.push_back(tensor);
    // A load refuses to copy nothing but a model's own memory.
    saved.set(tensor, saved.empty() ? own.at(tensor).clone() : own.at(tensor));
  }
  if (!others.empty()) {
    fail(caller, path_,
         " holds an adapter that was trained on another base. This model has other values in ",
         others.size(), " of the base's ", unsaved.size(), " weights: ", quote_list(others, 3),
         ". Build it from the same pretrained weights, and with the same seed for any new ones.");
  }
  return saved;
}

}  // namespace thaw::detail
