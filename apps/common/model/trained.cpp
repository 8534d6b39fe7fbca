#include "model/trained.h"

#include <algorithm>

#include <thaw/adapt/lora.h>
#include <thaw/formats/read.h>

#include "core/checksum.h"
#include "core/files.h"
#include "core/messages.h"
#include "model/kinds.h"

namespace finetune {

namespace fs = std::filesystem;
using namespace thaw::detail;

namespace {

constexpr auto loader = "finetune";
constexpr int purpose_version = 1;
/// A folder that no run has written may allow far more tokens than anyone means to give it.
constexpr int64_t longest_unasked = 512;
/// The length of a language model's training rows says nothing about that of its prompts.
constexpr int64_t longest_prompt = 2048;

std::optional<int64_t> positions_in(const Json& config) {
  for (const char* key : {"max_position_embeddings", "n_positions"}) {
    if (config.value(key, Json()).is_number_integer()) return config[key].get<int64_t>();
  }
  return std::nullopt;
}

std::optional<Purpose> read_purpose(const fs::path& folder) try {
  if (!is_listed(folder / purpose_name)) return std::nullopt;
  const Json json = read_json(loader, folder / purpose_name);
  const auto task = task_named(json.at("task").get<std::string>());
  if (!task || json.at("version").get<double>() > purpose_version) {
    fail(loader, folder / purpose_name, " is from a newer thaw.");
  }
  return Purpose{*task, json.at("labels"), json.at("text_column"), json.at("pair_column")};
} catch (const Json::exception& error) {
  fail(loader, folder / purpose_name, " is damaged: ", printable(error.what()), ".");
}

TaskKind task_in_config(const Json& config) {
  if (has_class(config, "ForTokenClassification")) return TaskKind::tokens;
  if (has_class(config, "ForCausalLM") || has_class(config, "LMHeadModel")) {
    return TaskKind::causal_lm;
  }
  const Json problem = config.value("problem_type", Json());
  if (problem == "multi_label_classification") return TaskKind::multi_label;
  const bool has_one_output = config.value("id2label", Json()).size() == 1;
  return problem == "regression" || has_one_output ? TaskKind::regress : TaskKind::classify;
}

Purpose purpose_of_model(const fs::path& folder) {
  std::optional<Purpose> purpose;
  if (exported::is_in(folder)) {
    purpose = exported::purpose_of(folder);
  } else if (native::may_load(folder)) {
    purpose = native::purpose_of(folder);
  } else {
    return {task_in_config(read_config(folder))};  // For describe_model's advice.
  }
  if (!purpose) fail(loader, folder, " has no trained head. Train one with thaw-finetune.");
  // The config has the last word on the labels, since people rename them there.
  if (const auto written = read_purpose(folder)) {
    purpose->text_column = written->text_column;
    purpose->pair_column = written->pair_column;
  }
  return *purpose;
}

/// An adapter that PEFT wrote holds its head, but not the names of the labels. Nothing if it has no
/// head, or if its base has a trained one, which names them.
std::optional<Purpose> purpose_of_head(const fs::path& adapter, const fs::path& base) {
  const bool has_trained_head = exported::is_in(base)
                                    ? exported::purpose_of(base).has_value()
                                    : native::may_load(base) && native::purpose_of(base);
  const std::string type = thaw::read_lora_base(adapter).task_type;
  if (has_trained_head || (type != "SEQ_CLS" && type != "TOKEN_CLS")) return std::nullopt;
  for (const auto& [name, weight] : thaw::read_state_dict(adapter / "adapter_model.safetensors")) {
    const auto is_named = [&](std::string_view head) { return name.ends_with(head); };
    if (!is_named(".classifier.weight") && !is_named(".classifier.out_proj.weight") &&
        !is_named(".score.weight")) {
      continue;
    }
    Purpose purpose{type == "TOKEN_CLS"   ? TaskKind::tokens
                    : weight.size(0) == 1 ? TaskKind::regress
                                          : TaskKind::classify};
    for (int64_t row = 0; row < weight.size(0); ++row) {
      purpose.labels.push_back("LABEL_" + std::to_string(row));
    }
    return purpose;
  }
  return std::nullopt;
}

/// Null where the weights are in other files than a run writes.
Json checksum_of_weights(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.pt2"}) {
    if (fs::is_regular_file(folder / name)) return file_checksum(loader, folder / name);
  }
  return {};
}

fs::path base_of(const fs::path& adapter) {
  fs::path base = thaw::read_lora_base(adapter).name_or_path;
  if (!is_listed(base / "config.json")) {
    fail(loader, adapter, " is an adapter for ", base, ", and no model's folder has that path. ",
         "Give the folder with --base.");
  }
  // The base may be the model/ of a run, which --overwrite replaces.
  const Json written =
      is_listed(adapter / purpose_name) ? read_json(loader, adapter / purpose_name) : Json();
  if (written.contains("base_checksum") && !written["base_checksum"].is_null() &&
      written["base_checksum"] != checksum_of_weights(base)) {
    fail(loader, adapter, " is an adapter for ", base, ", whose weights have changed since. Use ",
         "the model/ of the adapter's run, or give the right folder with --base.");
  }
  return base;
}

}  // namespace

void write_purpose(const fs::path& folder, const Purpose& purpose, const fs::path& base) {
  Json json{{"version", purpose_version},
            {"task", name_of(purpose.task)},
            {"labels", purpose.labels},
            {"text_column", purpose.text_column},
            {"pair_column", purpose.pair_column}};
  if (!base.empty()) json["base_checksum"] = checksum_of_weights(base);
  write_json(loader, folder / purpose_name, json);
}

Trained load_trained(const fs::path& folder, const TrainedOptions& options) {
  const bool is_adapter = is_listed(folder / "adapter_config.json");
  if (!is_adapter && !options.base.empty()) {
    fail(loader, "--base is for an adapter, and ", folder, " has no adapter_config.json.");
  }
  const fs::path base = !is_adapter            ? folder
                        : options.base.empty() ? base_of(folder)
                                               : options.base;
  auto own_purpose = is_adapter ? read_purpose(folder) : std::nullopt;
  if (is_adapter && !own_purpose) own_purpose = purpose_of_head(folder, base);
  Trained trained{.purpose = own_purpose ? *own_purpose : purpose_of_model(base), .base = base};

  const bool is_from_run = is_listed(folder / purpose_name);
  int64_t length = options.max_length.value_or(longest_unasked);
  if (!options.max_length && (is_from_run || !is_adapter)) {
    const auto own = thaw::text::load_tokenizer(folder)->max_length().value_or(length);
    length = is_from_run ? own : std::min(own, length);
  }
  const bool is_language = trained.purpose.task == TaskKind::causal_lm;
  // Trying a language model at its full length would take seconds, so its config is believed.
  trained.anatomy = describe_model({base}, trained.purpose.task, is_language ? 3 : length);
  if (is_language) {
    trained.anatomy.max_length = std::min(options.max_length.value_or(longest_prompt),
                                          positions_in(read_config(base)).value_or(INT64_MAX));
  }
  trained.tokenizer =
      load_tokenizer(is_from_run ? folder : base, trained.purpose.task, trained.anatomy);

  if (own_purpose) {
    trained.model = load_model({base}, trained.purpose);
  } else if (exported::is_in(base)) {
    trained.model = exported::load_trained(base, trained.purpose);
  } else {
    trained.model = native::load_trained(base);
  }
  if (is_adapter) thaw::load_lora(trained.model->module(), folder).merge();
  trained.model->module().eval();
  return trained;
}

}  // namespace finetune
