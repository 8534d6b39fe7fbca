// run.json: the settings of the run in --out, and which files thaw-finetune has written there.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace finetune {

/// What decides the result of a run, by the name that the user knows it under.
using Settings = std::map<std::string, std::string>;

/// A line for each setting that differs, with `between` between its two values.
std::string list_changes(Settings first, Settings second, std::string_view between);

namespace out_name {
inline constexpr auto record = "run.json";
inline constexpr auto model = "model";
inline constexpr auto adapter = "adapter";
inline constexpr auto report = "report.html";
inline constexpr auto metrics = "metrics.json";
inline constexpr auto curves = "tensorboard";
}  // namespace out_name

/// One of the two folders of weights in --out.
struct ResultFolder {
  const char* name;
  /// Where a new one is written, before it takes that name.
  const char* draft;
  /// Without this file it does not load.
  const char* config;
  std::vector<const char*> own_files;

  /// All that it can hold, for any architecture. The config is last.
  std::vector<std::filesystem::path> files() const;
};

const ResultFolder& model_folder();
const ResultFolder& adapter_folder();

/// The files of model/, the report and the metrics, from --out.
std::vector<std::filesystem::path> result_files();

struct RunRecord {
  /// With no settings, unless thaw-finetune wrote the file.
  static RunRecord read(const std::filesystem::path& out);
  void write(const std::filesystem::path& out) const;

  Settings settings;
  bool is_finished = false;
  /// The checksum of each result. While one is being replaced it has two.
  std::map<std::string, std::set<std::string>> files;
};

}  // namespace finetune
