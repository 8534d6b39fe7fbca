// Bare encoders to and from Hugging Face model folders.
#include "formats/folder.h"

#include <filesystem>
#include <string>
#include <string_view>

#include <thaw/text/encoder.h>

#include "core/adapter.h"
#include "core/files.h"
#include "text/encoder/model_folder.h"

namespace thaw::text {
namespace {

using detail::concat;
using detail::Json;
using detail::ModelFolder;

/// None if the folder has no modules.json.
detail::SentenceFiles read_sentence_files(std::string_view caller,
                                          const std::filesystem::path& folder) {
  constexpr auto list = "modules.json";
  constexpr size_t max_bytes = size_t{1} << 30;
  detail::SentenceFiles files;
  const auto take = [&](const std::filesystem::path& name) {
    if (detail::is_listed(folder / name))
      files[name] = detail::read_file(caller, folder / name, max_bytes);
  };
  if (!detail::is_listed(folder / list)) return files;
  for (const char* name :
       {list, "sentence_bert_config.json", "config_sentence_transformers.json"}) {
    take(name);
  }
  for (const Json& module : detail::parse_json(caller, files.at(list), concat(folder / list))) {
    const Json path = module.is_object() ? module.value("path", Json()) : Json();
    if (!path.is_string() || path.get<std::string>().empty() || path == ".")
      continue;  // The encoder itself.
    const std::filesystem::path subfolder = path.get<std::string>();
    if (!detail::is_plain_file_name(subfolder.native())) {
      detail::fail(caller, folder / list, " puts a module in ", subfolder,
                   ", which is not a plain name.");
    }
    for (const char* name : {"config.json", "model.safetensors", "pytorch_model.bin"}) {
      take(subfolder / name);
    }
  }
  return files;
}

}  // namespace

EncoderConfig load_encoder_config(const std::filesystem::path& folder) {
  return ModelFolder("text::load_encoder_config", folder).config();
}

Encoder load_encoder(const std::filesystem::path& folder, const ModelOptions& options) {
  constexpr auto caller = "text::load_encoder";
  const ModelFolder source(caller, folder);
  Encoder encoder = source.encoder(source.weights(), ModelFolder::Pooler::if_stored, options);
  detail::EncoderParts::of(*encoder).sentence_files =
      std::make_shared<detail::SentenceFiles>(read_sentence_files(caller, folder));
  return encoder;
}

void save_encoder(const std::filesystem::path& folder, const Encoder& encoder) {
  detail::refuse_adapted("text::save_encoder", encoder);
  const StateDict weights = detail::weights_to_export(encoder, encoder, std::nullopt);
  const auto& files = detail::EncoderParts::of(*encoder).sentence_files;
  detail::write_model_folder("text::save_encoder", folder, detail::folder_config(encoder, "Model"),
                             weights, files ? *files : detail::SentenceFiles());
}

}  // namespace thaw::text
