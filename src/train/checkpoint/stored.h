// The files of one checkpoint.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/source.h"
#include "train/checkpoint/manifest.h"

namespace thaw::detail {

inline constexpr auto manifest_file = "checkpoint.json";
inline constexpr auto checksums_file = "checksums.txt";

inline std::string part_file(const std::string& part) { return part + ".safetensors"; }

/// Of the `number`th tensor of a part.
inline std::string frozen_file(const std::string& part, size_t number) {
  return part_file("frozen." + part + "." + std::to_string(number));
}

/// Of a frozen weight, or of an optimizer or a state that the user has named.
inline bool is_part_file(std::string_view name) {
  return (name.starts_with("frozen.") || name.starts_with("optimizer.") ||
          name.starts_with("state.")) &&
         name.ends_with(".safetensors");
}

/// A file is missing or has changed. One that merely cannot be read now is a plain Error.
class DamagedCheckpoint : public Error {
 public:
  DamagedCheckpoint(std::string_view caller, const std::filesystem::path& checkpoint,
                    const std::string& damage);
  /// A clause, such as "model.safetensors is missing".
  const char* damage() const { return damage_.what(); }

 private:
  std::runtime_error damage_;  // Copying an exception must not throw.
};

/// From each file's name to its checksum, as the lines of a checksums.txt give them.
std::map<std::string, std::string> read_checksums(std::string_view caller,
                                                  const std::filesystem::path& file);

/// The files that every checkpoint has, other than its checksums.
std::vector<std::string> usual_files();

/// The state that the running program has for a part, or an empty one.
using OwnState = std::function<StateDict(const std::string& part)>;

/// A checkpoint that has been verified. It can be read even if it is removed meanwhile.
class StoredCheckpoint {
 public:
  /// Several checkpoints share the file of a frozen weight, so its loss would be that of them all.
  /// It is therefore no damage while the program holds that very weight.
  StoredCheckpoint(std::string_view caller, std::filesystem::path path, OwnState own_state);
  /// From the `files` of one that another process has verified.
  StoredCheckpoint(std::string_view caller, std::filesystem::path path, OwnState own_state,
                   std::map<std::string, Source> files);

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  const std::map<std::string, Source>& files() const { return files_; }
  const std::map<std::string, std::string>& checksums() const { return checksums_; }
  /// What is wrong with the files that the program makes up for, as clauses.
  const std::vector<std::string>& made_up_for() const { return made_up_for_; }

  /// Its texts and its tensors, which are mapped from files or are the program's own. It is an
  /// error if the part has an adapter, and the program has another base.
  StateDict part(std::string_view caller, const std::string& name) const;

 private:
  /// Opens the file if it is whole, and else says what is wrong with it.
  std::optional<std::string> try_open(std::string_view caller, const std::string& name);
  void open_frozen(std::string_view caller, const std::string& part);

  std::filesystem::path path_;
  OwnState own_state_;
  std::map<std::string, std::string> checksums_;
  Manifest manifest_;
  std::map<std::string, Source> files_;
  std::vector<std::string> made_up_for_;
};

}  // namespace thaw::detail
