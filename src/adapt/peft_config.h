// Reading PEFT's adapter_config.json. Its paths are Python's.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "adapt/pattern.h"
#include "adapt/update.h"
#include "core/json.h"

namespace thaw::detail::lora {

inline constexpr std::string_view peft_config_file = "adapter_config.json";
inline constexpr std::string_view peft_weights_file = "adapter_model.safetensors";

/// "b.c" ends "a.b.c", but not "ab.c".
inline bool ends_with_segments(std::string_view path, std::string_view end) {
  return path == end || (path.ends_with(end) && path[path.size() - end.size() - 1] == '.');
}

class PeftConfig {
 public:
  /// An option that thaw lacks, or a value of the wrong type, is an error from `caller`.
  PeftConfig(std::string_view caller, const std::filesystem::path& folder);

  /// Whether PEFT would adapt this module.
  bool targets(const std::string& path) const;
  /// Whether it is one of modules_to_save, or lies in one.
  bool saves(std::string_view path) const;
  Settings settings_for(const std::string& path) const;
  /// Logs the keys of rank_pattern and alpha_pattern that match none of `paths`.
  void warn_of_idle_patterns(const std::vector<std::string>& paths) const;

  Settings settings;
  LoraBase base;
  bool fan_in_fan_out = false;
  /// "none", "all" or "lora_only".
  std::string bias;

 private:
  /// A whole path that fits a pattern, or one that ends in a name.
  struct Names {
    bool include(const std::string& path) const;

    std::optional<Pattern> pattern;
    std::vector<std::string> ends;
  };
  struct Override {
    std::string key;
    Pattern pattern;
    double value;
  };

  Names targets_, excluded_, saved_;
  std::vector<Override> ranks_, alphas_;
  /// The paths in layers_to_transform.
  std::vector<Pattern> layer_patterns_;
};

}  // namespace thaw::detail::lora
