#include "model/export_folder.h"

#include <algorithm>
#include <map>

#include "core/messages.h"

namespace finetune {

using namespace thaw::detail;

namespace {

constexpr auto caller = "finetune";
constexpr int newest_version = 1;

/// transformers' name for the tasks that share one class of model, and so one graph.
const char* problem_type(TaskKind task) {
  if (task == TaskKind::classify) return "single_label_classification";
  if (task == TaskKind::multi_label) return "multi_label_classification";
  return task == TaskKind::regress ? "regression" : nullptr;
}

}  // namespace

ExportFolder::ExportFolder(const std::filesystem::path& folder, std::optional<TaskKind> wanted)
    : graph(folder / graph_name) {
  const auto file = folder / description_name;
  description = read_json(caller, file);
  const auto field = [&]<class Value>(const char* key, Value& value) {
    try {
      description.at(key).get_to(value);
    } catch (const Json::exception&) {
      fail(caller, file, " has no usable ", quote(key), ". Export the model again.");
    }
  };
  double version = 0;
  field("version", version);
  if (version > newest_version) {
    fail(caller, file, " is of version ", version, ", and this thaw reads version ", newest_version,
         ". Export the model with the thaw-export of this thaw, or get a newer thaw.");
  }
  std::string name;
  field("task", name);
  const auto own = task_named(name);
  if (!own || (wanted && own != wanted && !(problem_type(*own) && problem_type(*wanted)))) {
    fail(caller, folder, " was exported for the task ", quote(name),
         ". Export the model again with --task ", name_of(wanted.value_or(TaskKind::classify)),
         own ? ", or run it with --task " + name + "." : ".");
  }
  task = *own;
  field("below_layers", below_layers);
  field("layers", layers);
  field("head", head);
  field("new_weights", new_weights);
  if (below_layers.empty() || layers.empty()) {
    fail(caller, file, " names no embeddings with a stack of layers above them.");
  }
  config = read_json(caller, folder / "config.json");
  if (!config.is_object()) fail(caller, folder / "config.json", " is not a JSON object.");
}

std::optional<Purpose> ExportFolder::purpose() const {
  if (std::ranges::count(new_weights, head + ".weight") > 0) return std::nullopt;
  Purpose purpose{task};
  if (task == TaskKind::causal_lm) return purpose;
  // transformers leaves its two default labels out of the file.
  const Json names = config.value("id2label", Json{{"0", "LABEL_0"}, {"1", "LABEL_1"}});
  for (size_t row = 0; row < names.size(); ++row) {
    const auto name = names.find(std::to_string(row));
    if (name == names.end()) return std::nullopt;
    purpose.labels.push_back(name->is_string() ? name->get<std::string>() : name->dump());
  }
  return purpose;
}

std::vector<int64_t> ExportFolder::trained_rows(const Purpose& wanted) const {
  const auto own = purpose();
  // Nothing tells whether the scores of two regressions mean the same.
  if (!own || task != wanted.task || task == TaskKind::regress ||
      own->labels.size() != wanted.labels.size()) {
    return {};
  }
  std::map<std::string, int64_t> row_of;
  for (int64_t row = 0; const auto& label : own->labels) row_of[label] = row++;
  std::vector<int64_t> rows;
  for (const auto& label : wanted.labels) {
    if (!row_of.contains(label)) return {};
    rows.push_back(row_of[label]);
  }
  return rows;
}

void ExportFolder::write(const std::filesystem::path& folder, const Purpose& purpose) const {
  // With no files listed, thaw-export will not replace any.
  Json trained = description;
  trained.update(
      {{"task", name_of(purpose.task)}, {"new_weights", Json::array()}, {"files", Json::array()}});
  write_json(caller, folder / description_name, trained);

  Json result = config;
  if (!purpose.labels.empty()) {
    for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) result.erase(key);
  }
  for (size_t index = 0; const auto& label : purpose.labels) {
    result["id2label"][std::to_string(index)] = label;
    result["label2id"][label] = index++;
  }
  if (const char* type = problem_type(purpose.task)) result["problem_type"] = type;
  write_json(caller, folder / "config.json", result);
}

std::optional<int64_t> ExportFolder::number(const char* key) const {
  const Json value = config.value(key, Json());
  return value.is_number_integer() ? std::optional(value.get<int64_t>()) : std::nullopt;
}

}  // namespace finetune
