#include "text/encoder/sentence_files.h"

#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"

namespace thaw::detail {

SentenceFiles read_sentence_files(std::string_view caller, const std::filesystem::path& folder) {
  constexpr auto list = "modules.json";
  constexpr size_t max_bytes = size_t{1} << 30;
  SentenceFiles files;
  const auto take = [&](const std::filesystem::path& name) {
    if (is_listed(folder / name)) files[name] = read_file(caller, folder / name, max_bytes);
  };
  if (!is_listed(folder / list)) return files;
  for (const char* name :
       {list, "sentence_bert_config.json", "config_sentence_transformers.json"}) {
    take(name);
  }
  for (const Json& module : parse_json(caller, files.at(list), concat(folder / list))) {
    const Json path = module.is_object() ? module.value("path", Json()) : Json();
    if (!path.is_string() || path.get<std::string>().empty() || path == ".")
      continue;  // The encoder itself.
    const std::filesystem::path subfolder = path.get<std::string>();
    if (!is_plain_file_name(subfolder.native())) {
      fail(caller, folder / list, " puts a module in ", subfolder, ", which is not a plain name.");
    }
    for (const char* name : {"config.json", "model.safetensors", "pytorch_model.bin"}) {
      take(subfolder / name);
    }
  }
  return files;
}

}  // namespace thaw::detail
