#include "adapt/save.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/ATen.h>

#include <thaw/formats/safetensors.h>

#include "adapt/peft_config.h"
#include "core/files.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/trainable.h"

namespace thaw::detail::lora {
namespace {

constexpr std::string_view saving = "Lora::save";

using Paths = std::set<std::string>;

/// The name in the file of a tensor that has this one in Python, where `adapted` are the layers.
std::string stored_name(std::string_view module, std::string_view name, const Paths& adapted,
                        bool is_update) {
  std::string path, stored(peft_prefix);
  for (const std::string_view segment : split(module)) {
    path = join_path(path, segment);
    stored += concat(segment, ".");
    if (adapted.contains(path) && !(is_update && path == module))
      stored += concat(peft_base_layer, ".");
  }
  return stored.append(name);
}

/// A regular expression for just this path.
std::string escaped(std::string_view path) {
  std::string pattern;
  for (const char letter : path) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(letter) != std::string_view::npos)
      pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

/// Whether PEFT, which takes a name for the end of a path, would find no other module by it.
bool finds_only(std::string_view name, const Paths& wanted, const FileNames& names) {
  return std::ranges::all_of(names.python_paths(), [&](const std::string& path) {
    return !ends_with_segments(path, name) || wanted.contains(path);
  });
}

/// The usual list, such as ["q_proj", "v_proj"], where that is exact.
Json target_modules(const Paths& targets, const FileNames& names) {
  Paths ends;
  std::string pattern;
  bool is_exact = true;
  for (const std::string& path : targets) {
    const std::string last(last_segment(path));
    const bool is_short = ends.contains(last) || finds_only(last, targets, names);
    ends.insert(is_short ? last : path);
    is_exact = is_exact && (is_short || finds_only(path, targets, names));
    pattern += (pattern.empty() ? "" : "|") + escaped(path);
  }
  return is_exact ? Json(ends) : Json(pattern);
}

/// The outermost modules all of whose tensors are saved. PEFT loads the tensors of any other too,
/// but does not train them.
Json modules_to_save(const LoraState& state, const Paths& adapted) {
  Paths partial = {""};
  const auto rule_out = [&](std::string_view path) {
    for (; !path.empty(); path = parent_path(path)) partial.emplace(path);
  };
  for (const std::string& path : adapted) rule_out(path);
  for (const auto& [name, _] : state.whole.base()) {
    if (!state.plan.whole.contains(name)) rule_out(parent_path(state.names.of_tensor(name)));
  }
  Paths outermost;
  for (const std::string& name : state.plan.training) {
    std::string path(parent_path(state.names.of_tensor(name)));
    if (partial.contains(path)) continue;
    while (!partial.contains(std::string(parent_path(path)))) path = std::string(parent_path(path));
    outermost.insert(path);
  }
  Json list;
  for (const std::string& path : outermost) {
    if (finds_only(path, outermost, state.names)) list.push_back(path);
  }
  return list;
}

Json number(double value) {
  return value == std::round(value) && value < 1e15 ? Json(static_cast<int64_t>(value))
                                                    : Json(value);
}

Json config_of(const LoraState& state, const Paths& adapted, const LoraBase& base) {
  const Settings& usual = state.plan.settings;
  Paths targets;
  Json ranks = Json::object(), alphas = Json::object();
  bool is_transposed = false;
  for (const Update& update : state.plan.updates) {
    const std::string& path = state.names.of_module(update.layer.path);
    if (last_segment(path) == "out_proj" && adapted.contains(std::string(parent_path(path))))
      continue;
    targets.insert(path);
    if (update.settings.rank != usual.rank) ranks["^" + escaped(path)] = update.settings.rank;
    if (update.settings.alpha != usual.alpha)
      alphas["^" + escaped(path)] = number(update.settings.alpha);
    is_transposed = is_transposed || update.layer.use == WeightUse::transposed;
  }
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  return {{"peft_type", "LORA"},
          {"base_model_name_or_path", text_or_null(base.name_or_path)},
          {"task_type", text_or_null(base.task_type)},
          {"inference_mode", true},
          {"r", usual.rank},
          {"lora_alpha", number(usual.alpha)},
          {"lora_dropout", usual.dropout},
          {"use_rslora", usual.rank_stabilized},
          {"use_dora", usual.dora},
          {"fan_in_fan_out", is_transposed},
          {"bias", state.plan.bias},
          {"target_modules", target_modules(targets, state.names)},
          {"rank_pattern", ranks},
          {"alpha_pattern", alphas},
          {"modules_to_save", modules_to_save(state, adapted)}};
}

StateDict tensors_of(const LoraState& state, const Paths& adapted) {
  StateDict tensors;
  for (const Update& update : state.plan.updates) {
    const std::string& path = state.names.of_module(update.layer.path);
    for (const auto& [name, tensor] : update.parameters()) {
      if (!tensor.isfinite().all().item<bool>()) {
        fail(saving, quote(join_path(update.layer.path, name)),
             " is not finite: training has diverged.");
      }
      tensors.insert(stored_name(path, update.peft_name(name), adapted, true), tensor.detach());
    }
  }
  for (const auto& [name, tensor] : state.whole.to_save()) {
    const std::string python = state.names.of_tensor(name);
    const auto is_its_weight = [&](const Update& update) {
      return update.layer.weight.is_same(tensor);
    };
    if (state.is_merged() && std::ranges::any_of(state.plan.updates, is_its_weight)) {
      if (!state.plan.whole.contains(name) && !is_trainable(tensor)) continue;
      fail(saving, quote(name), " belongs in the file, but holds a merged update. Unmerge first.");
    }
    // Python's linear layer stands for a SoftmaxHead at this temperature.
    if (last_segment(name) == "temperature" && tensor.dim() == 0 && tensor.item<double>() == 1 &&
        state.softmax_heads.contains(std::string(parent_path(name)))) {
      continue;
    }
    // A copy, since PEFT needs a tied tensor under each of its names.
    tensors.insert(stored_name(parent_path(python), last_segment(python), adapted, false),
                   tensor.detach().clone());
  }
  tensors.metadata()["format"] = "pt";
  return tensors;
}

}  // namespace

void save_adapter(const LoraState& state, const std::filesystem::path& folder,
                  const LoraBase& base) {
  state.check_enabled(saving);
  if (folder.empty()) fail(saving, "the folder's name is empty.");
  state.warn_of_idle_updates();
  Paths adapted;
  for (const Update& update : state.plan.updates)
    adapted.insert(state.names.of_module(update.layer.path));
  if (adapted.contains(""))
    fail(saving, "PEFT has no name for a model that is one layer. Put it in a module.");

  const StateDict tensors = tensors_of(state, adapted);
  AtomicFile config(saving, folder / peft_config_file);
  config.write(config_of(state, adapted, base).dump(2, ' ', false, Json::error_handler_t::replace) +
               "\n");
  config.sync();
  write_safetensors(folder / peft_weights_file, tensors);
  config.commit();
}

}  // namespace thaw::detail::lora
