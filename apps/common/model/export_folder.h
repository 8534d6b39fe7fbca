// What thaw-export writes beside the graph: thaw-export.json and config.json.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/json.h"
#include "model/model.h"

namespace finetune {

struct ExportFolder {
  static constexpr auto description_name = "thaw-export.json";
  static constexpr auto graph_name = "model.pt2";

  /// Refuses an export of a newer version, or one whose graph cannot do `wanted`.
  explicit ExportFolder(const std::filesystem::path& folder, std::optional<TaskKind> wanted = {});

  /// What the head was trained for, if it was.
  std::optional<Purpose> purpose() const;
  /// The row of the folder's head for each label. Empty unless it was trained on just those.
  std::vector<int64_t> trained_rows(const Purpose& wanted) const;

  /// Writes both files for a model that has been trained for `purpose`.
  void write(const std::filesystem::path& folder, const Purpose& purpose) const;

  /// The config's whole number of that name, if it has one.
  std::optional<int64_t> number(const char* key) const;

  std::filesystem::path graph;
  TaskKind task = TaskKind::classify;
  /// Module paths, from the bottom up.
  std::vector<std::string> below_layers, layers;
  std::string head;
  /// The parameters that the pretrained folder lacked.
  std::vector<std::string> new_weights;
  thaw::detail::Json description, config;
};

}  // namespace finetune
