// Reading PEFT's folder. The file's tensors say which layers are adapted, and the config must
// agree.
#include <algorithm>
#include <map>

#include <ATen/ATen.h>

#include <thaw/formats/read.h>
#include <thaw/weights/load.h>

#include "adapt/editing.h"
#include "adapt/peft_config.h"
#include "adapt/state.h"
#include "core/files.h"
#include "core/identity.h"
#include "core/layer_kind.h"
#include "core/messages.h"
#include "core/paths.h"

namespace thaw {
namespace detail::lora {
namespace {

constexpr std::string_view loading_adapter = "load_lora";

class AdapterReader {
 public:
  AdapterReader(const ModuleRef& model, const std::filesystem::path& folder)
      : model_(model),
        finder_(loading_adapter, model),
        names_(model),
        config_(loading_adapter, folder),
        file_(folder / peft_weights_file) {
    if (!is_listed(file_) && is_listed(folder / "adapter_model.bin"))
      file_.replace_extension("bin");
    for (const auto& [name, tensor] : read_state_dict(file_, {.device = at::kCPU, .key = ""})) {
      sort(name, tensor);
    }
    if (updates_.empty()) refuse("has no LoRA tensors.");
  }

  Lora load() {
    LoraPlan plan{
        .settings = config_.settings, .base = config_.base, .is_new = false, .bias = config_.bias};
    plan_updates(plan);
    plan_whole_tensors(plan);
    const auto state = std::make_shared<LoraState>(loading_adapter, model_, std::move(plan));
    if (!whole_.empty()) load_state_dict(model_, whole_, {.strict = false, .adapt_names = false});
    state->install();
    return Lora(state);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(loading_adapter, file_, " ", parts...);
  }

  /// Into the updates by layer and the whole tensors, under the model's names.
  void sort(const std::string& stored, const at::Tensor& tensor) {
    if (!stored.starts_with(peft_prefix)) {
      refuse("has ", quote(stored), ", but PEFT's names start with ", quote(peft_prefix), ".");
    }
    std::string python, rest;
    for (const auto segment : split(std::string_view(stored).substr(peft_prefix.size()))) {
      std::string& part = !rest.empty() || is_update_name(segment) ? rest : python;
      if (segment != peft_base_layer) part = join_path(part, segment);
    }
    const bool is_update = !rest.empty();
    if (!is_update) rest = last_segment(python);
    if (!is_update) python = std::string(parent_path(python));
    const std::string* path = names_.find_module(python);
    if (path == nullptr) {
      refuse("is for another model: this one has no layer ", quote(python), ".",
             suggest(python, names_.python_paths()));
    }
    if (rest == "lora_magnitude_vector.weight") rest = "lora_magnitude_vector";
    StateDict& into = is_update ? updates_[*path] : whole_;
    const std::string name = is_update ? rest : join_path(*path, rest);
    if (into.contains(name)) refuse("has two tensors for ", quote(join_path(python, rest)), ".");
    into.insert(name, tensor);
  }

  static bool is_update_name(std::string_view segment) {
    return segment == "lora_A" || segment == "lora_B" || segment.starts_with("lora_embedding_") ||
           segment == "lora_magnitude_vector";
  }

  void plan_updates(LoraPlan& plan) const {
    std::vector<Layer> layers;
    std::vector<std::string> targets, missing;
    for (const auto& [path, module] : named_modules(model_)) {
      const auto stored = updates_.find(path);
      if (stored == updates_.end()) {
        if (is_targeted_layer(path, module)) missing.push_back(names_.of_module(path));
        continue;
      }
      const WeightUse declared = stored->second.contains("lora_embedding_A") ? WeightUse::embedding
                                 : config_.fan_in_fan_out                    ? WeightUse::transposed
                                                                             : WeightUse::linear;
      // An attention brings its out_proj along.
      const bool follows =
          !layers.empty() && layers.back().is_attention && layers.back().path == parent_path(path);
      if (!follows) targets.push_back(names_.of_module(path));
      if (!config_.targets(targets.back())) {
        refuse("has an update of ", quote(targets.back()), ", which ", peft_config_file,
               " does not target.");
      }
      layers.push_back(finder_.at(path, declared));
      fill(plan.updates.emplace_back(loading_adapter, layers.back(),
                                     config_.settings_for(targets.back())),
           stored->second);
    }
    finder_.check_attentions(layers);
    config_.warn_of_idle_patterns(targets);
    if (missing.empty()) return;
    log(LogLevel::warning, file_, " has no update of ", quote_list(missing), ", which ",
        peft_config_file, " targets. As in PEFT, those layers stay as they are.");
  }

  bool is_targeted_layer(const std::string& path, const ModuleRef& module) const {
    const StateDict own = named_parameters(module, false);
    return own.contains("weight") && own.at("weight").dim() > 1 &&
           config_.targets(names_.of_module(path));
  }

  void fill(const Update& update, StateDict stored) const {
    const auto full_name = [&](const std::string& name) {
      return quote(join_path(names_.of_module(update.layer.path), name));
    };
    for (const auto& [own_name, parameter] : update.parameters()) {
      const std::string name = update.peft_name(own_name);
      const at::Tensor* values = stored.find(name);
      if (values == nullptr) refuse("lacks ", full_name(name), ".");
      if (values->sizes() != parameter.sizes()) {
        refuse("has shape ", values->sizes(), " for ", full_name(name), ", but this model at rank ",
               update.settings.rank, " needs ", parameter.sizes(), ".");
      }
      if (!values->is_floating_point() || values->is_meta() ||
          !values->to(parameter.scalar_type()).isfinite().all().item<bool>()) {
        refuse("has values in ", full_name(name), " that are not finite floating-point numbers.");
      }
      const EditingScope editing(parameter);
      parameter.copy_(*values);
      stored.erase(name);
    }
    if (stored.empty()) return;
    refuse("has ", full_name(stored.begin()->first), ", which its config gives no place.");
  }

  void plan_whole_tensors(LoraPlan& plan) {
    const StateDict base = stored_tensors(model_), parameters = named_parameters(model_);
    const auto is_saved = [&](const std::string& name) {
      return config_.saves(parent_path(names_.of_tensor(name)));
    };
    for (const auto& [name, values] : StateDict(whole_)) {
      const at::Tensor* own = base.find(name);
      if (own == nullptr) refuse("has ", quote(names_.of_tensor(name)), ", which the model lacks.");
      if (own->sizes() != values.sizes()) {
        refuse("has shape ", values.sizes(), " for ", quote(names_.of_tensor(name)),
               ", but the model has ", own->sizes(), ". Resize that layer first.");
      }
      const bool trains = is_saved(name) || (config_.bias != "none" && is_bias(name));
      // PEFT writes the table of an adapted embedding, although it is the base's.
      if (!trains && !values.is_meta() && own->equal(values.to(own->options()))) {
        whole_.erase(name);
        continue;
      }
      plan.whole.insert(name);
      if (trains) plan.training.insert(name);
    }
    for (const auto& [name, _] : base) {
      if (!is_saved(name)) continue;
      if (parameters.contains(name) && !whole_.contains(name)) {
        refuse("lacks ", quote(names_.of_tensor(name)), ", which is in modules_to_save.");
      }
      plan.whole.insert(name);
    }
    check_ties(base, plan);
  }

  /// PEFT gives each of modules_to_save a copy, which ends a tie. Here the tensor stays one.
  void check_ties(const StateDict& base, const LoraPlan& plan) const {
    std::map<const void*, std::string> saved;
    for (const std::string& name : plan.training) saved.emplace(identity_of(base.at(name)), name);
    for (const auto& [name, tensor] : base) {
      const auto tied = saved.find(identity_of(tensor));
      if (tied == saved.end()) continue;
      const at::Tensor* values = whole_.find(name);
      if (values != nullptr && values->equal(whole_.at(tied->second).to(values->options())))
        continue;
      if (name == tied->second || get_submodule(model_, parent_path(name)) ==
                                      get_submodule(model_, parent_path(tied->second))) {
        continue;
      }
      refuse("trained ", quote(tied->second), " apart from ", quote(name),
             ", but in this model they are one tensor. Load it into a model without that tie.");
    }
  }

  ModuleRef model_;
  LayerFinder finder_;
  FileNames names_;
  PeftConfig config_;
  std::filesystem::path file_;
  /// By the layer's path, and in it by PEFT's name.
  std::map<std::string, StateDict> updates_;
  StateDict whole_;
};

}  // namespace
}  // namespace detail::lora

Lora load_lora(const ModuleRef& model, const std::filesystem::path& folder) {
  return detail::lora::AdapterReader(model, folder).load();
}

LoraBase read_lora_base(const std::filesystem::path& folder) {
  return detail::lora::PeftConfig("read_lora_base", folder).base;
}

}  // namespace thaw
