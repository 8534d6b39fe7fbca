#include "adapt/peft_config.h"

#include <algorithm>
#include <array>

#include "core/files.h"
#include "core/messages.h"
#include "core/paths.h"

namespace thaw::detail::lora {
namespace {

constexpr size_t most_config_bytes = 1 << 20;

/// They say where the adapter comes from, or matter only beside an option that is refused.
constexpr std::array descriptive_keys = {"auto_mapping",  "inference_mode",    "megatron_core",
                                         "peft_version",  "qalora_group_size", "revision",
                                         "runtime_config"};

/// Takes each key out as it is read, so that what is left at the end is what thaw lacks.
class Options {
 public:
  Options(std::string_view caller, const std::filesystem::path& file)
      : caller_(caller), file_(file), rest_(read_json(caller, file, most_config_bytes)) {
    if (!rest_.is_object()) fail(caller, file, " is no JSON object.");
    for (const char* key : descriptive_keys) rest_.erase(key);
  }

  /// Null if it is missing.
  Json take(const char* key) {
    Json value = rest_.value(key, Json());
    rest_.erase(key);
    return value;
  }

  template <class Value>
  Value take(const char* key, const Value& otherwise) {
    const Json value = take(key);
    return value.is_null() ? otherwise : as<Value>(key, value);
  }

  /// One value, or a list of them.
  template <class Value>
  std::vector<Value> as_list(const char* key, const Json& value) const {
    std::vector<Value> all;
    if (value.is_object()) refuse_value(key, value);
    for (const Json& item : value) all.push_back(as<Value>(key, item));
    return all;
  }

  template <class Value>
  Value as(const char* key, const Json& value) const {
    const bool fits = std::is_same_v<Value, bool>      ? value.is_boolean()
                      : std::is_same_v<Value, int64_t> ? value.is_number_integer()
                      : std::is_same_v<Value, double>  ? value.is_number()
                                                       : value.is_string();
    if (!fits) refuse_value(key, value);
    return value.get<Value>();
  }

  Pattern pattern(const char* key, const std::string& text) const {
    return {caller_, text, concat(key, " in ", file_)};
  }

  [[noreturn]] void refuse_value(const char* key, const Json& value) const {
    fail(caller_, file_, " has ", quote(value.dump()), " in ", key,
         ", which is of the wrong type.");
  }

  [[noreturn]] void refuse(std::string_view key, const Json& value,
                           std::string_view why = {}) const {
    fail(caller_, file_, " sets ", quote(key), " to ",
         quote(value.is_string() ? value.get<std::string>() : value.dump()), ", which thaw lacks.",
         why, " Merge this adapter in Python, with PEFT's merge_and_unload().");
  }

  void refuse_the_rest() const {
    for (const auto& [key, value] : rest_.items()) {
      if (!value.empty() && value != false) refuse(key, value);
    }
  }

 private:
  std::string_view caller_;
  std::filesystem::path file_;
  Json rest_;
};

}  // namespace

PeftConfig::PeftConfig(std::string_view caller, const std::filesystem::path& folder) {
  if (!is_listed(folder / peft_config_file)) {
    fail(caller, folder, " is no folder with an ", peft_config_file, ".");
  }
  Options options(caller, folder / peft_config_file);
  if (const Json type = options.take("peft_type"); type != "LORA")
    options.refuse("peft_type", type);
  const Json start = options.take("init_lora_weights");
  if (!start.is_null() && !start.is_boolean() && start != "gaussian" && start != "orthogonal") {
    options.refuse("init_lora_weights", start, " Such an adapter may need a changed base.");
  }
  bias = options.take<std::string>("bias", "none");
  if (bias != "none" && bias != "all" && bias != "lora_only") options.refuse("bias", bias);

  settings = {.rank = options.take<int64_t>("r", 8),
              .alpha = options.take("lora_alpha", 8.0),
              .dropout = options.take("lora_dropout", 0.0),
              .rank_stabilized = options.take("use_rslora", false),
              .dora = options.take("use_dora", false)};
  base = {options.take<std::string>("base_model_name_or_path", ""),
          options.take<std::string>("task_type", "")};
  fan_in_fan_out = options.take("fan_in_fan_out", false);

  const auto take_names = [&](const char* key) {
    const Json value = options.take(key);
    if (value == "all-linear") return Names{options.pattern(key, ".*"), {}};
    return value.is_string() ? Names{options.pattern(key, value), {}}
                             : Names{std::nullopt, options.as_list<std::string>(key, value)};
  };
  targets_ = take_names("target_modules");
  excluded_ = take_names("exclude_modules");
  saved_.ends = options.as_list<std::string>("modules_to_save", options.take("modules_to_save"));

  const auto take_overrides = [&]<class Value>(const char* key, Value /*type*/) {
    const Json value = options.take(key);
    if (!value.is_null() && !value.is_object()) options.refuse_value(key, value);
    std::vector<Override> all;
    for (const auto& [name, number] : value.items()) {
      all.push_back({name, options.pattern(key, concat(R"((.*\.)?()", name, ")")),
                     static_cast<double>(options.as<Value>(key, number))});
    }
    return all;
  };
  ranks_ = take_overrides("rank_pattern", int64_t{});
  alphas_ = take_overrides("alpha_pattern", double{});

  std::string numbers;
  for (const int64_t number :
       options.as_list<int64_t>("layers_to_transform", options.take("layers_to_transform"))) {
    numbers += concat(numbers.empty() ? "" : "|", number);
  }
  const auto lists = options.as_list<std::string>("layers_pattern", options.take("layers_pattern"));
  // The number is the first after the name of a list of layers, or after any two names.
  const auto add_layer_pattern = [&](const std::string& before) {
    layer_patterns_.push_back(options.pattern(
        "layers_pattern", concat("(?>", before, R"(\.(?=\d+\.))(?:)", numbers, R"()\..*)")));
  };
  if (!numbers.empty() && lists.empty()) add_layer_pattern(R"(.*?\.[^.]*)");
  for (const std::string& list : lists) {
    if (!numbers.empty()) add_layer_pattern(R"((?:^|.*?\.))" + list);
  }
  options.refuse_the_rest();
  check_settings(caller, settings, concat(folder / peft_config_file));
}

bool PeftConfig::Names::include(const std::string& path) const {
  if (pattern) return pattern->matches(path);
  return std::ranges::any_of(ends, [&](const auto& end) { return ends_with_segments(path, end); });
}

bool PeftConfig::targets(const std::string& path) const {
  if (excluded_.include(path) || saves(path) || !targets_.include(path)) return false;
  return targets_.pattern || layer_patterns_.empty() ||
         std::ranges::find(targets_.ends, path) != targets_.ends.end() ||
         std::ranges::any_of(layer_patterns_, [&](auto& layer) { return layer.matches(path); });
}

bool PeftConfig::saves(std::string_view path) const {
  for (; !path.empty(); path = parent_path(path)) {
    if (saved_.include(std::string(path))) return true;
  }
  return false;
}

Settings PeftConfig::settings_for(const std::string& path) const {
  const auto first_match = [&](const std::vector<Override>& all, double otherwise) {
    const auto found =
        std::ranges::find_if(all, [&](auto& one) { return one.pattern.matches(path); });
    return found != all.end() ? found->value : otherwise;
  };
  Settings own = settings;
  // Beyond any rank that is accepted, so that the cast is defined.
  own.rank = static_cast<int64_t>(
      std::clamp(first_match(ranks_, static_cast<double>(settings.rank)), -1e9, 1e9));
  own.alpha = first_match(alphas_, settings.alpha);
  return own;
}

void PeftConfig::warn_of_idle_patterns(const std::vector<std::string>& paths) const {
  for (const auto& [option, all] :
       {std::pair("rank_pattern", &ranks_), {"alpha_pattern", &alphas_}}) {
    for (const Override& one : *all) {
      if (std::ranges::any_of(paths, [&](auto& path) { return one.pattern.matches(path); }))
        continue;
      log(LogLevel::warning, "the key ", quote(one.key), " of ", option, " in ", peft_config_file,
          " matches no adapted layer.");
    }
  }
}

}  // namespace thaw::detail::lora
