// The folder that --out names, and the rules that keep an earlier run in it safe.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "arguments.h"

namespace finetune {

/// What decides the result of a run, by the name that the user knows it under.
using Settings = std::map<std::string, std::string>;

/// A line for each setting that differs, with `between` between its two values.
std::string list_changes(Settings first, const Settings& second, std::string_view between);

class RunFolder {
 public:
  /// Makes the folder and locks it against other runs. A run that is already there is continued
  /// with --resume if its settings are the same, removed with --overwrite, and otherwise an error.
  RunFolder(const Arguments& arguments, const Settings& settings);
  /// Only the paths, for a process that leaves the writing to another.
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path checkpoints() const { return path_ / "checkpoints"; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path report() const { return path_ / "report.html"; }
  /// Written last, so it marks a finished run.
  std::filesystem::path metrics() const { return path_ / "metrics.json"; }

 private:
  struct Lock {
    explicit Lock(const std::filesystem::path& folder);
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    int descriptor;
  };

  std::filesystem::path path_;
  std::optional<Lock> lock_;
};

/// Replaces the file in one step.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace finetune
