#include "run_record.h"

#include <fstream>
#include <sstream>

#include "core/checksum.h"
#include "core/json.h"

namespace finetune {

namespace fs = std::filesystem;
using thaw::detail::Json;

std::string list_changes(Settings first, Settings second, std::string_view between) {
  for (const auto& [name, _] : first) second.emplace(name, "not given");
  for (const auto& [name, _] : second) first.emplace(name, "not given");
  std::ostringstream changes;
  for (const auto& [name, value] : second) {
    if (first[name] != value) changes << "\n  " << name << ": " << first[name] << between << value;
  }
  return changes.str();
}

std::vector<fs::path> ResultFolder::files() const {
  std::vector<fs::path> names{"tokenizer.json", "tokenizer_config.json",
                              "vocab.txt",      "sentencepiece.bpe.model",
                              "vocab.json",     "merges.txt",
                              "thaw-task.json"};
  names.insert(names.end(), own_files.begin(), own_files.end());
  names.emplace_back(config);
  return names;
}

const ResultFolder& model_folder() {
  static const ResultFolder folder{out_name::model,
                                   ".export",
                                   "config.json",
                                   {"model.safetensors", "model.pt2", "thaw-export.json"}};
  return folder;
}

const ResultFolder& adapter_folder() {
  static const ResultFolder folder{
      out_name::adapter, ".export-adapter", "adapter_config.json", {"adapter_model.safetensors"}};
  return folder;
}

std::vector<fs::path> result_files() {
  std::vector<fs::path> names{out_name::report, out_name::metrics};
  for (const auto& name : model_folder().files()) names.push_back(out_name::model / name);
  return names;
}

RunRecord RunRecord::read(const fs::path& out) try {
  if (!fs::is_regular_file(out / out_name::record)) return {};
  const Json json = Json::parse(std::ifstream(out / out_name::record));
  RunRecord record{.settings = json.at("thaw-finetune").get<Settings>()};
  if (json.contains("files")) {
    json.at("finished").get_to(record.is_finished);
    json.at("files").get_to(record.files);
    return record;
  }
  // The first release listed no files. It wrote metrics.json last, after all the others.
  const std::set<fs::path> first_release_names{
      out_name::report, out_name::metrics,       "model.safetensors", "config.json",
      "tokenizer.json", "tokenizer_config.json", "vocab.txt",         "sentencepiece.bpe.model"};
  const auto metrics = out / out_name::metrics;
  record.is_finished = fs::is_regular_file(metrics) && !fs::is_empty(metrics);
  for (const auto& name : result_files()) {
    if (!record.is_finished || !fs::is_regular_file(out / name)) continue;
    if (!first_release_names.contains(name.filename())) continue;
    record.files[name] = {thaw::detail::file_checksum("finetune", out / name)};
  }
  return record;
} catch (const Json::exception&) {
  return {};
}

void RunRecord::write(const fs::path& out) const {
  thaw::detail::write_json(
      "finetune", out / out_name::record,
      {{"thaw-finetune", settings}, {"finished", is_finished}, {"files", files}});
}

}  // namespace finetune
