// What the tasks with classes share.
#pragma once

#include "progress.h"
#include "table/labels.h"
#include "tasks/task.h"

namespace finetune {

class LabelledTask : public Task {
 public:
  bool has_classes() const final { return true; }

 protected:
  explicit LabelledTask(Classes classes) : Task(names_of(classes)), classes_(std::move(classes)) {
    if (const auto rare = classes_.describe_rare(); !rare.empty()) say(rare);
  }

  std::vector<int32_t> ids_of(std::span<const std::string> labels, const Table& table,
                              size_t line) const {
    std::vector<int32_t> ids;
    for (const auto& label : labels) {
      ids.push_back(static_cast<int32_t>(classes_.id_of(label, table, line)));
    }
    return ids;
  }

  /// One for each label, with nothing counted yet.
  std::vector<LabelScore> blank_scores() const {
    std::vector<LabelScore> scores;
    for (const auto& label : labels()) scores.push_back({label});
    return scores;
  }

 private:
  static std::vector<std::string> names_of(const Classes& classes) {
    std::vector<std::string> names;
    for (const auto& each : classes.all()) names.push_back(each.name);
    return names;
  }

  Classes classes_;
};

}  // namespace finetune
