// Encoders and classifiers to and from Hugging Face model folders.
#include "formats/folder.h"

#include <algorithm>
#include <filesystem>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include <thaw/core/tree.h>
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/text/classifier.h>
#include <thaw/text/encoder.h>
#include <thaw/weights/load.h>

#include "compat/tensor.h"
#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"
#include "core/paths.h"
#include "text/encoder/architectures.h"
#include "text/encoder/config.h"
#include "text/encoder/parts.h"

namespace thaw::text {
namespace {

using detail::Architecture;
using detail::architecture_of;
using detail::concat;
using detail::Json;

// The state dict less the rows of a TrainableTokens, which are a part of the table already.
StateDict weights_to_export(const ModuleRef& model, const Encoder& encoder) {
  const at::Tensor table = encoder->word_embeddings()->weight;
  StateDict weights;
  for (const auto& [name, tensor] : state_dict(model)) {
    if (!detail::overlap_in_part(tensor, table)) weights.insert(name, tensor);
  }
  return weights;
}

// A folder that is being read for `caller`.
class ModelFolder {
 public:
  ModelFolder(std::string_view caller, const std::filesystem::path& path)
      : caller_(caller), path_(path), source_(detail::quote((path / "config.json").string())) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored)) {
      detail::fail(caller, detail::quote(path.string()),
                   " is a file. Give the folder that holds the weights and their config.json.");
    }
    if (!std::filesystem::is_directory(path, ignored)) {
      detail::fail(caller, detail::quote(path.string()),
                   " is not a folder. To get a model from the hub, run `hf download NAME`, which "
                   "prints its folder.");
    }
    detail::refuse_adapter(caller, path);
    json_ = detail::read_json(caller, path / "config.json");
    config_ = detail::config_from_json(caller, source_, json_);
  }

  const EncoderConfig& config() const { return config_; }

  // Mapped, since they are copied into a model at once.
  StateDict weights() const { return read_state_dict(path_, {.device = at::kCPU, .map = true}); }

  Encoder encoder(const StateDict& weights, bool with_pooler, const ModelOptions& options) const {
    if (!c10::isFloatingType(options.dtype)) {
      detail::fail(caller_, "the dtype must be floating point, not ", options.dtype);
    }
    const DeviceScope device(options.device);
    // Nothing is allocated for a config that is far larger than its weights.
    double held = 0;
    for (const auto& entry : weights) held += static_cast<double>(entry.second.numel());
    if (const double needed = detail::parameter_count(config_); needed > 2 * held) {
      refuse_weights("it describes ", needed, " parameters, and they hold ", held);
    }

    // Architectures share their sizes and names under different prefixes, and compute differently.
    const Architecture& own = architecture_of(config_);
    for (const Architecture& other : detail::architectures) {
      const auto is_its = [&](const auto& entry) {
        return detail::is_within(entry.first, other.body);
      };
      if (json_.value("model_type", Json()).is_null() && other.body != own.body &&
          std::ranges::any_of(weights, is_its)) {
        refuse_config("no \"model_type\", and the weights are not those of ", own.model_type);
      }
    }

    EncoderConfig config = config_;
    config.add_pooling_layer = with_pooler;
    Encoder encoder(std::make_shared<detail::EncoderParts>(config));
    encoder->to(options.device, options.dtype);
    encoder->eval();
    const LoadReport report = load(encoder, weights, {});
    for (const auto& name : report.unexpected) {
      if (detail::is_within(name, "embeddings") || detail::is_within(name, "encoder")) {
        refuse_weights("it has no place for ", detail::quote(name));
      }
    }
    return encoder;
  }

  // Fills all of `module`. The weights may hold more.
  LoadReport load(const ModuleRef& module, const StateDict& weights,
                  std::string_view prefix) const {
    try {
      LoadReport report =
          load_state_dict(module, weights, {.strict = false, .prefix = std::string(prefix)});
      if (!report.missing.empty()) {
        throw LoadError("they lack " + detail::quote_list(report.missing), report);
      }
      return report;
    } catch (const LoadError& error) {
      throw LoadError(detail::concat("the weights do not fit ", source_, ": ", error.cause()),
                      error.report());
    }
  }

  // Refuses a head that is anything but one softmax over `classes` labels.
  SequenceClassifierOptions classifier_options(int64_t classes) const {
    const Json problem = json_.value("problem_type", Json());
    if (!problem.is_null() && problem != "single_label_classification") {
      refuse_config("problem_type ", problem.dump(), ", which is not supported");
    }
    const Json architectures = json_.value("architectures", Json());
    if (!architectures.is_null() &&
        architectures.dump().find("ForSequenceClassification") == std::string::npos) {
      refuse_config("architectures ", architectures.dump(), ", and not a sequence classifier");
    }
    SequenceClassifierOptions options;
    const Json names = json_.value("id2label", Json());
    if (!names.is_null() && std::cmp_not_equal(names.size(), classes)) {
      refuse_config(names.size(), " labels in id2label, but the head has ", classes, " rows");
    }
    for (int64_t index = 0; index < classes; ++index) {
      const std::string key = std::to_string(index);
      if (!names.is_null() && !names.contains(key)) refuse_config("no label ", key, " in id2label");
      const Json name = names.is_null() ? Json("LABEL_" + key) : names[key];
      options.labels.push_back(name.is_string() ? name.get<std::string>() : name.dump());
    }
    if (const Json dropout = json_.value("classifier_dropout", Json()); dropout.is_number()) {
      options.dropout = dropout.get<double>();
    }
    return options;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse_config(const Parts&... parts) const {
    detail::fail(caller_, source_, " has ", parts...);
  }

  template <class... Parts>
  [[noreturn]] void refuse_weights(const Parts&... parts) const {
    detail::fail(caller_, "the weights do not fit ", source_, ": ", parts...);
  }

  std::string_view caller_;
  std::filesystem::path path_;
  std::string source_;
  Json json_;
  EncoderConfig config_;
};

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

Json folder_config(const Encoder& encoder, std::string_view task) {
  Json json = detail::config_to_json(encoder->config());
  json["architectures"] = {concat(architecture_of(encoder->config()).class_prefix, task)};
  json["dtype"] = c10::getDtypeNames(dtype_of(encoder)).first;
  return json;
}

void write_model_folder(std::string_view caller, const std::filesystem::path& folder,
                        const Json& config, const StateDict& weights,
                        detail::SentenceFiles files = {}) {
  detail::refuse_adapter(caller, folder);
  try {
    files["config.json"] = config.dump(2) + "\n";
  } catch (const Json::type_error&) {
    detail::fail(caller, "a label is not valid UTF-8");
  }
  // These are put in place only once the weights, which are likelier to fail, are written.
  std::list<detail::AtomicFile> drafts;
  for (const auto& [name, bytes] : files) {
    drafts.emplace_back(caller, folder / name).write(bytes);
    drafts.back().sync();
  }
  write_safetensors(folder / "model.safetensors", weights);
  for (auto& draft : drafts) draft.commit();
}

}  // namespace

EncoderConfig load_encoder_config(const std::filesystem::path& folder) {
  return ModelFolder("text::load_encoder_config", folder).config();
}

Encoder load_encoder(const std::filesystem::path& folder, const ModelOptions& options) {
  constexpr auto caller = "text::load_encoder";
  const ModelFolder source(caller, folder);
  const StateDict weights = source.weights();
  const bool with_pooler = std::ranges::any_of(
      weights, [](const auto& entry) { return entry.first.ends_with("pooler.dense.weight"); });
  Encoder encoder = source.encoder(weights, with_pooler, options);
  detail::EncoderParts::of(*encoder).sentence_files =
      std::make_shared<detail::SentenceFiles>(read_sentence_files(caller, folder));
  return encoder;
}

void save_encoder(const std::filesystem::path& folder, const Encoder& encoder) {
  const StateDict weights = weights_to_export(encoder, encoder);
  const auto& files = detail::EncoderParts::of(*encoder).sentence_files;
  write_model_folder("text::save_encoder", folder, folder_config(encoder, "Model"), weights,
                     files ? *files : detail::SentenceFiles());
}

SequenceClassifier load_classifier(const std::filesystem::path& folder,
                                   const ModelOptions& options) {
  constexpr auto caller = "text::load_classifier";
  const ModelFolder source(caller, folder);
  const StateDict weights = source.weights();
  const Architecture& architecture = architecture_of(source.config());
  const at::Tensor* head = weights.find(concat(architecture.head, ".weight"));
  if (head == nullptr || head->dim() != 2 || head->size(1) != source.config().hidden_size) {
    detail::fail(caller, detail::quote(folder.string()), " holds no trained head, ",
                 detail::quote(concat(architecture.head, ".weight")),
                 ". To start one, give load_encoder's result to SequenceClassifier.");
  }
  const SequenceClassifierOptions labels = source.classifier_options(head->size(0));
  SequenceClassifier classifier(source.encoder(weights, /*with_pooler=*/false, options), labels);
  source.load(get_submodule(classifier, "pooler"), weights, architecture.pooler);
  source.load(classifier->head, weights, architecture.head);
  return classifier;
}

void save_classifier(const std::filesystem::path& folder, const SequenceClassifier& classifier) {
  const StateDict own = weights_to_export(classifier, classifier->encoder());
  const Architecture& architecture = architecture_of(classifier->encoder()->config());
  StateDict weights;
  for (const auto& [name, tensor] : own) {
    if (detail::is_within(name, "pooler")) {
      weights.insert(concat(architecture.pooler, name.substr(name.find('.'))), tensor);
    } else if (!detail::is_within(name, "head")) {
      weights.insert(detail::join_path(architecture.body, name), tensor);
    }
  }
  for (const std::string name : {".weight", ".bias"}) {
    weights.insert(concat(architecture.head, name),
                   own.at("head" + name) / classifier->head->temperature());
  }

  Json config = folder_config(classifier->encoder(), "ForSequenceClassification");
  config["problem_type"] = "single_label_classification";
  if (const auto dropout = classifier->options().dropout) config["classifier_dropout"] = *dropout;
  for (size_t index = 0; const auto& label : classifier->labels()) {
    config["id2label"][std::to_string(index)] = label;
    config["label2id"][label] = index++;
  }
  write_model_folder("text::save_classifier", folder, config, weights);
}

}  // namespace thaw::text
