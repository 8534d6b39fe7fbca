#include "text/encoder/model_folder.h"

#include <algorithm>
#include <list>

#include <thaw/core/tree.h>
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>

#include "compat/tensor.h"
#include "core/files.h"
#include "core/paths.h"
#include "formats/folder.h"
#include "text/encoder/config.h"
#include "text/encoder/names.h"

namespace thaw::detail {

ModelFolder::ModelFolder(std::string_view caller, const std::filesystem::path& path)
    : caller_(caller), path_(path), source_(quote((path / "config.json").string())) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) {
    fail(caller, quote(path.string()),
         " is a file. Give the folder that holds the weights and their config.json.");
  }
  if (!std::filesystem::is_directory(path, ignored)) {
    fail(caller, quote(path.string()),
         " is not a folder. To get a model from the hub, run `hf download NAME`, which "
         "prints its folder.");
  }
  refuse_adapter(caller, path);
  json_ = read_json(caller, path / "config.json");
  config_ = config_from_json(caller, source_, json_);
}

StateDict ModelFolder::weights() const {
  return read_state_dict(path_, {.device = at::kCPU, .map = true});
}

text::Encoder ModelFolder::encoder(const StateDict& stored, Pooler pooler,
                                   const text::ModelOptions& options) const {
  if (!c10::isFloatingType(options.dtype)) {
    fail(caller_, "the dtype must be floating point, not ", options.dtype);
  }
  const DeviceScope device(options.device);
  // Nothing is allocated for a config that is far larger than its weights.
  double held = 0;
  for (const auto& entry : stored) held += static_cast<double>(entry.second.numel());
  if (const double needed = parameter_count(config_); needed > 2 * held) {
    refuse_weights("it describes ", needed, " parameters, and they hold ", held);
  }

  // Architectures share their sizes and names under different prefixes, and compute differently.
  const Architecture& own = architecture_of(config_);
  for (const Architecture& other : architectures) {
    const auto is_its = [&](const auto& entry) { return is_within(entry.first, other.body); };
    if (setting("model_type").is_null() && other.body != own.body &&
        std::ranges::any_of(stored, is_its)) {
      refuse_config("no \"model_type\", and the weights are not those of ", own.model_type);
    }
  }

  StateDict weights;
  for (const auto& [key, tensor] : stored) {
    const std::string name = with_bert_names(own, key);
    if (weights.contains(name)) refuse_weights("they hold ", quote(name), " under two names");
    weights.insert(name, tensor);
  }
  text::EncoderConfig config = config_;
  config.add_pooling_layer =
      pooler == Pooler::if_stored && std::ranges::any_of(weights, [](const auto& entry) {
        return entry.first.ends_with("pooler.dense.weight");
      });
  text::Encoder encoder(std::make_shared<EncoderParts>(config));
  encoder->to(options.device, options.dtype);
  encoder->eval();
  for (const auto& name : load(encoder, weights, {}).unexpected) {
    if (is_within(name, "embeddings") || is_within(name, "encoder")) {
      refuse_weights("it has no place for ",
                     quote(name_in_transformers(own, {}, name).value_or(name)));
    }
  }
  return encoder;
}

LoadReport ModelFolder::load(const ModuleRef& module, const StateDict& weights,
                             std::string_view prefix) const {
  try {
    LoadReport report =
        load_state_dict(module, weights, {.strict = false, .prefix = std::string(prefix)});
    if (report.missing.empty()) return report;
    for (auto& name : report.missing) {
      name = join_path(prefix,
                       name_in_transformers(architecture_of(config_), {}, name).value_or(name));
    }
    throw LoadError("they lack " + quote_list(report.missing), report);
  } catch (const LoadError& error) {
    throw LoadError(concat("the weights do not fit ", source_, ": ", error.cause()),
                    error.report());
  }
}

StateDict weights_to_export(const ModuleRef& model, const text::Encoder& encoder,
                            std::optional<text::Task> task) {
  const Architecture& architecture = architecture_of(encoder->config());
  const at::Tensor table = encoder->word_embeddings()->weight;
  StateDict weights;
  for (const auto& [path, tensor] : state_dict(model)) {
    // The rows of a TrainableTokens are a part of the table already.
    if (overlap_in_part(tensor, table)) continue;
    if (const auto name = name_in_transformers(architecture, task, path))
      weights.insert(*name, tensor);
  }
  return weights;
}

Json folder_config(const text::Encoder& encoder, std::string_view class_suffix) {
  Json json = config_to_json(encoder->config());
  json["architectures"] = {concat(architecture_of(encoder->config()).class_prefix, class_suffix)};
  json["dtype"] = c10::getDtypeNames(dtype_of(encoder)).first;
  return json;
}

void write_model_folder(std::string_view caller, const std::filesystem::path& folder,
                        const Json& config, const StateDict& weights, SentenceFiles files) {
  refuse_adapter(caller, folder);
  try {
    files["config.json"] = config.dump(2) + "\n";
  } catch (const Json::type_error&) {
    fail(caller, "a label is not valid UTF-8");
  }
  // These are put in place only once the weights, which are likelier to fail, are written.
  std::list<AtomicFile> drafts;
  for (const auto& [name, bytes] : files) {
    drafts.emplace_back(caller, folder / name).write(bytes);
    drafts.back().sync();
  }
  write_safetensors(folder / "model.safetensors", weights);
  for (auto& draft : drafts) draft.commit();
}

}  // namespace thaw::detail
