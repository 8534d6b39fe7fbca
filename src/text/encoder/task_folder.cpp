// Models with a head to and from Hugging Face model folders.
#include <algorithm>
#include <cmath>
#include <utility>

#include <thaw/core/tree.h>
#include <thaw/text/classifier.h>
#include <thaw/text/task_model.h>

#include "core/adapter.h"
#include "text/encoder/model_folder.h"
#include "text/encoder/names.h"

namespace thaw::text {
namespace {

using detail::Architecture;
using detail::architecture_of;
using detail::Json;
using detail::ModelFolder;

constexpr auto sequence_class = "ForSequenceClassification";
constexpr auto token_class = "ForTokenClassification";
constexpr std::pair<Task, std::string_view> problem_types[] = {
    {Task::classify, "single_label_classification"},
    {Task::regress, "regression"},
    {Task::multi_label, "multi_label_classification"}};

bool is_of_class(const ModelFolder& source, std::string_view suffix) {
  return source.setting("architectures").dump().find(suffix) != std::string::npos;
}

std::string stored_name(const Architecture& architecture, Task task, std::string_view path) {
  return detail::name_in_transformers(architecture, task, path).value_or("");
}

std::string_view dropout_key(const Architecture& architecture, Task task) {
  return task == Task::tokens ? architecture.token_dropout_key : architecture.sequence_dropout_key;
}

Task sequence_task(const ModelFolder& source, int64_t outputs) {
  const Json problem = source.setting("problem_type");
  if (problem.is_null()) return outputs == 1 ? Task::regress : Task::classify;  // As transformers.
  for (const auto& [task, name] : problem_types) {
    if (problem == name) return task;
  }
  source.refuse_config("problem_type ", problem.dump(), ", which is not supported");
}

std::vector<std::string> stored_labels(const ModelFolder& source, int64_t outputs) {
  const Json names = source.setting("id2label");
  if (!names.is_null() && std::cmp_not_equal(names.size(), outputs)) {
    source.refuse_config(names.size(), " labels in id2label, but the head has ", outputs, " rows");
  }
  std::vector<std::string> labels;
  for (int64_t index = 0; index < outputs; ++index) {
    const std::string key = std::to_string(index);
    if (!names.is_null() && !names.contains(key))
      source.refuse_config("no label ", key, " in id2label");
    const Json name = names.is_null() ? Json("LABEL_" + key) : names[key];
    labels.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return labels;
}

std::optional<HeadOptions> stored_head(const ModelFolder& source, const StateDict& weights) {
  const bool tags = is_of_class(source, token_class);
  if (!tags && !is_of_class(source, sequence_class) && !source.setting("architectures").is_null()) {
    return std::nullopt;
  }
  const Architecture& architecture = architecture_of(source.config());
  HeadOptions options{.task = tags ? Task::tokens : Task::classify};
  const at::Tensor* head = weights.find(stored_name(architecture, options.task, "head.weight"));
  if (head == nullptr || head->dim() != 2 || head->size(1) != source.config().hidden_size) {
    return std::nullopt;
  }
  if (!tags) options.task = sequence_task(source, head->size(0));
  options.labels = stored_labels(source, head->size(0));
  if (const Json dropout = source.setting(dropout_key(architecture, options.task));
      dropout.is_number()) {
    options.dropout = dropout.get<double>();
  }
  return options;
}

/// Refuses any head but a SequenceClassifier's if `only_classifies`.
std::shared_ptr<TaskModel> load_with_head(std::string_view caller,
                                          const std::filesystem::path& folder,
                                          const ModelOptions& options, bool only_classifies) {
  const ModelFolder source(caller, folder);
  const StateDict weights = source.weights();
  const auto head = stored_head(source, weights);
  if (!head) {
    detail::fail(caller, detail::quote(folder.string()),
                 " holds no trained head for sequences or tokens. To start one, give "
                 "load_encoder's result to ",
                 only_classifies ? "SequenceClassifier." : "add_head.");
  }
  if (only_classifies && head->task != Task::classify) {
    const char* key = head->task == Task::tokens ? "architectures" : "problem_type";
    const Json value = source.setting(key);
    source.refuse_config(value.is_null() ? "one label" : detail::concat(key, " ", value.dump()),
                         ", and not a sequence classifier with one softmax. Use load_task_model.");
  }
  auto model = add_head(source.encoder(weights, ModelFolder::Pooler::none, options), *head);
  const auto load = [&](std::string_view path) {
    source.load(get_submodule(model, path), weights,
                stored_name(architecture_of(source.config()), head->task, path));
  };
  if (head->task != Task::tokens) load("pooler.dense");
  load("head");
  return model;
}

void save_with_head(std::string_view caller, const std::filesystem::path& folder,
                    const TaskModel& model, double temperature) {
  detail::refuse_adapted(caller, model);
  if (!std::isfinite(temperature) || temperature <= 0) {
    detail::fail(caller, "the temperature is ", temperature, ", but must be above 0 and finite");
  }
  if (const auto* classifier = dynamic_cast<const SequenceClassifierImpl*>(&model)) {
    temperature *= classifier->head->temperature();
  }
  const Task task = model.task();
  const Architecture& architecture = architecture_of(model.encoder()->config());
  StateDict weights = detail::weights_to_export(model, model.encoder(), task);
  for (const char* path : {"head.weight", "head.bias"}) {
    const std::string name = stored_name(architecture, task, path);
    weights.set(name, weights.at(name) / temperature);
  }

  Json config =
      detail::folder_config(model.encoder(), task == Task::tokens ? token_class : sequence_class);
  for (const auto& [its_task, name] : problem_types) {
    if (its_task == task) config["problem_type"] = name;
  }
  const auto& dropout = model.head_options().dropout;
  if (const auto key = dropout_key(architecture, task); dropout && !key.empty())
    config[key] = *dropout;
  for (size_t index = 0; const auto& label : model.labels()) {
    config["id2label"][std::to_string(index)] = label;
    config["label2id"][label] = index++;
  }
  detail::write_model_folder(caller, folder, config, weights);
}

}  // namespace

std::optional<HeadOptions> load_head_options(const std::filesystem::path& folder) {
  const ModelFolder source("text::load_head_options", folder);
  return stored_head(source, source.weights());
}

std::shared_ptr<TaskModel> load_task_model(const std::filesystem::path& folder,
                                           const ModelOptions& options) {
  return load_with_head("text::load_task_model", folder, options, /*only_classifies=*/false);
}

void save_task_model(const std::filesystem::path& folder, const TaskModel& model,
                     double temperature) {
  save_with_head("text::save_task_model", folder, model, temperature);
}

SequenceClassifier load_classifier(const std::filesystem::path& folder,
                                   const ModelOptions& options) {
  return std::dynamic_pointer_cast<SequenceClassifier::Impl>(
      load_with_head("text::load_classifier", folder, options, /*only_classifies=*/true));
}

void save_classifier(const std::filesystem::path& folder, const SequenceClassifier& classifier) {
  save_with_head("text::save_classifier", folder, *classifier, 1);
}

}  // namespace thaw::text
