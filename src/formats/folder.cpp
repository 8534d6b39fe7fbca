#include "formats/folder.h"

#include <algorithm>

#include "core/files.h"
#include "core/json.h"

namespace thaw::detail {
namespace {

namespace fs = std::filesystem;

fs::path file_or_index(const fs::path& file) {
  return !is_listed(file) && is_listed(index_path(file)) ? index_path(file) : file;
}

/// The one file in the best format that the folder has.
fs::path find_only_weights(const fs::path& folder) {
  const auto names = list_folder(reading, folder);
  const std::vector<std::string_view> ranks[] = {
      {".index.json"}, {".safetensors"}, {".bin", ".pt", ".pth", ".ckpt"}, {".pt2"}};
  for (const auto& endings : ranks) {
    std::vector<std::string> found;
    for (const auto& name : names) {
      const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
      if (!name.starts_with('.') && std::ranges::any_of(endings, ends_name)) found.push_back(name);
    }
    if (found.empty()) continue;
    if (found.front().find("-of-0") != std::string::npos) {
      fail(reading, folder, " has shards, such as ", quote(found.front()),
           ", but not their .index.json file. Download that too.");
    }
    if (found.size() == 1) return folder / found.front();
    fail(reading, folder, " has several weights files: ", quote_list(found), ". Name one of them.");
  }
  fail(reading, folder, " has no model.safetensors, pytorch_model.bin or other weights file. Its ",
       "files are: ", quote_list(names), ".");
}

}  // namespace

void refuse_adapter(std::string_view caller, const fs::path& folder) {
  for (const char* name :
       {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
    if (!is_listed(folder / name)) continue;
    fail(caller, folder, " holds an adapter, ", quote(name), ", which this call would pass over. ",
         "Move it to a folder of its own, load the base, and give that folder to thaw::load_lora.");
  }
}

fs::path find_weights(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return file_or_index(path);
  for (const char* name : {"model.safetensors", "diffusion_pytorch_model.safetensors",
                           "pytorch_model.bin", "diffusion_pytorch_model.bin"}) {
    auto file = file_or_index(path / name);
    if (!is_listed(file)) continue;
    refuse_adapter(reading, path);
    return file;
  }
  return find_only_weights(path);
}

std::map<std::string, std::string> parse_shard_index(const Source& source) {
  if (source.bytes().size() > max_json_bytes) {
    source.fail("is too long for an index; the limit is ", with_commas(max_json_bytes), " bytes.");
  }
  const Json index = parse_json(reading, std::string(source.bytes()), source.label());
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    source.fail("is JSON without a \"weight_map\": a configuration or a server's error message, ",
                "not weights or their index. Pass the weights file or its folder.");
  }
  std::map<std::string, std::string> shards;
  for (const auto& [name, value] : map->get_ref<const Json::object_t&>()) {
    const std::string file = value.is_string() ? value.get<std::string>() : "";
    if (!is_plain_file_name(file)) {
      source.fail("puts ", quote(name), " in ", quote(file), ", which is not a plain file name.");
    }
    shards.emplace(name, file);
  }
  return shards;
}

}  // namespace thaw::detail
