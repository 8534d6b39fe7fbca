// Reading and writing a Hugging Face model folder, with or without a head.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <thaw/core/module_ref.h>
#include <thaw/text/task_model.h>
#include <thaw/weights/load.h>

#include "core/json.h"
#include "core/messages.h"
#include "text/encoder/parts.h"

namespace thaw::detail {

/// A folder that is being read for `caller`.
class ModelFolder {
 public:
  ModelFolder(std::string_view caller, const std::filesystem::path& path);

  const text::EncoderConfig& config() const { return config_; }
  /// The value in config.json, or null.
  Json setting(std::string_view key) const { return json_.value(key, Json()); }

  /// Mapped, since they are copied into a model at once.
  StateDict weights() const;

  enum class Pooler { none, if_stored };
  text::Encoder encoder(const StateDict& stored, Pooler pooler,
                        const text::ModelOptions& options) const;

  /// Fills all of `module`. The weights may hold more.
  LoadReport load(const ModuleRef& module, const StateDict& weights, std::string_view prefix) const;

  template <class... Parts>
  [[noreturn]] void refuse_config(const Parts&... parts) const {
    fail(caller_, source_, " has ", parts...);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse_weights(const Parts&... parts) const {
    fail(caller_, "the weights do not fit ", source_, ": ", parts...);
  }

  std::string_view caller_;
  std::filesystem::path path_;
  std::string source_;
  Json json_;
  text::EncoderConfig config_;
};

/// Those of `model`, which is `encoder` or holds its modules under the head of `task`, by the
/// names of transformers.
StateDict weights_to_export(const ModuleRef& model, const text::Encoder& encoder,
                            std::optional<text::Task> task);

/// `class_suffix` is "Model", or the like of "ForTokenClassification".
Json folder_config(const text::Encoder& encoder, std::string_view class_suffix);

void write_model_folder(std::string_view caller, const std::filesystem::path& folder,
                        const Json& config, const StateDict& weights, SentenceFiles files = {});

}  // namespace thaw::detail
