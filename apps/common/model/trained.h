// Folders that hold a trained model, or an adapter for one.
#pragma once

#include "model/model.h"

namespace finetune {

inline constexpr auto purpose_name = "thaw-task.json";

/// For an adapter, `base` is its model's folder, whose weights load_trained then expects there.
void write_purpose(const std::filesystem::path& folder, const Purpose& purpose,
                   const std::filesystem::path& base = {});

struct Trained {
  Purpose purpose;
  Anatomy anatomy;
  /// Its pad_id() is the one to give pad().
  std::shared_ptr<thaw::text::Tokenizer> tokenizer;
  /// In eval mode, on thaw::current_device(). An adapter is merged into it.
  std::unique_ptr<Model> model;
  /// The folder with the model's config: for an adapter, that of its base.
  std::filesystem::path base;
};

struct TrainedOptions {
  /// For an adapter: the model that it was trained on. Empty: the one that the adapter names.
  std::filesystem::path base;
  /// Cut to what the model takes. Default: that of the folder's tokenizer, or 2048 for causal-lm.
  std::optional<int64_t> max_length;
};

/// Reads a run's model/ or adapter/, a transformers folder with a trained head, or an export of
/// one.
Trained load_trained(const std::filesystem::path& folder, const TrainedOptions& options = {});

}  // namespace finetune
