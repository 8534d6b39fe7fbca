// The files of one checkpoint.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "formats/source.h"
#include "train/checkpoint/manifest.h"

namespace thaw::detail {

inline constexpr auto manifest_file = "checkpoint.json";
inline constexpr auto checksums_file = "checksums.txt";

inline std::string part_file(const std::string& part) { return part + ".safetensors"; }

/// Of an optimizer or a state that the user has named.
inline bool is_part_file(std::string_view name) {
  return (name.starts_with("optimizer.") || name.starts_with("state.")) &&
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

/// Fills an empty folder. `tensors` has those of each part that has any.
void write_checkpoint(std::string_view caller, const std::filesystem::path& folder,
                      const Manifest& manifest, const std::map<std::string, StateDict>& tensors);

/// From each file's name to its checksum, as the lines of a checksums.txt give them.
std::map<std::string, std::string> read_checksums(std::string_view caller,
                                                  const std::filesystem::path& file);

/// The files that every checkpoint has, other than its checksums.
std::vector<std::string> usual_files();

/// A checkpoint that has been verified. It can be read even if it is removed meanwhile.
class StoredCheckpoint {
 public:
  StoredCheckpoint(std::string_view caller, std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  /// Its tensors, which are mapped from the file, and its texts.
  StateDict part(const std::string& name) const;

 private:
  std::filesystem::path path_;
  Manifest manifest_;
  std::map<std::string, Source> files_;
};

}  // namespace thaw::detail
