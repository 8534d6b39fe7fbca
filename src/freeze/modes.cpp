#include "freeze/modes.h"

#include <algorithm>
#include <unordered_set>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/rnn.h>

#include <thaw/core/keeps_mode.h>

#include "core/layer_kind.h"
#include "core/selection.h"
#include "freeze/model_paths.h"

namespace thaw::detail {
namespace {

/// Calls `visit` with each of the two copies that an RNN has of its dropout. False if it is no RNN.
template <class Visit>
bool visit_rnn_dropout(const ModuleRef& module, Visit visit) {
  const auto visit_as = [&]<class Rnn>(Rnn* rnn) {
    if (rnn == nullptr) return false;
    visit(rnn->options.dropout());
    visit(rnn->options_base.dropout());
    return true;
  };
  return visit_as(dynamic_cast<torch::nn::LSTMImpl*>(module.eager())) ||
         visit_as(dynamic_cast<torch::nn::GRUImpl*>(module.eager())) ||
         visit_as(dynamic_cast<torch::nn::RNNImpl*>(module.eager()));
}

bool keeps_mode(const ModuleRef& module) {
  return dynamic_cast<const KeepsMode*>(module.eager()) != nullptr;
}

/// Its dropout is a constant of its graph, so it keeps that rather than lose its backward.
bool is_scripted_cudnn_rnn(const ModuleRef& module) {
  const std::string type = module.type_name();
  return module.script() != nullptr && (type == "LSTM" || type == "GRU" || type == "RNN") &&
         device_of(module).is_cuda();
}

bool is_cudnn_rnn(const ModuleRef& module) {
  return visit_rnn_dropout(module, [](double) {}) && device_of(module).is_cuda();
}

void set_mode(const ModuleRef& module, bool training) {
  if (module.eager() != nullptr) {
    module.eager()->train(training);
  } else if (module.script()->hasattr("training")) {
    module.script()->setattr("training", training);
  }
}

}  // namespace

ModeSwitch::ModeSwitch(std::string_view caller, const std::vector<NamedModule>& modules,
                       const FreezeOptions& options) {
  if (options.keep_mode) select_modules(caller, modules.front().module, *options.keep_mode);
  for (const auto& named : modules) {
    entry_of_.emplace(named.module.identity(), entries_.size());
    entries_.push_back({.module = WeakModule(named.module),
                        .identity = named.module.identity(),
                        .method = method_for(named, options)});
  }
}

ModeSwitch::Method ModeSwitch::method_for(const NamedModule& entry, const FreezeOptions& options) {
  const auto& [path, module] = entry;
  if (options.keep_mode && options.keep_mode->matches(path)) return Method::none;
  if (is_norm_layer(module)) {
    return options.train_norms || options.update_statistics ? Method::none : Method::eval_mode;
  }
  if (options.keep_dropout || keeps_mode(module) || is_scripted_cudnn_rnn(module)) {
    return Method::none;
  }
  return is_cudnn_rnn(module) ? Method::zero_dropout : Method::eval_mode;
}

void ModeSwitch::hold(const std::vector<bool>& frozen) {
  // A module that is registered twice is held only if it is frozen under both names.
  std::unordered_set<const void*> free;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!frozen[i] || entries_[i].method == Method::none) free.insert(entries_[i].identity);
  }
  for (Entry& entry : entries_) {
    const bool held = !free.contains(entry.identity);
    if (entry.method == Method::zero_dropout && held != entry.held && entry.module.get()) {
      visit_rnn_dropout(*entry.module.get(), [&](double& dropout) {
        if (held && dropout != 0.0) entry.dropout = std::exchange(dropout, 0.0);
        if (!held && entry.dropout != 0.0) dropout = entry.dropout;
      });
    }
    entry.held = held;
  }
  set_modes();
}

void ModeSwitch::reassert() {
  if (std::ranges::any_of(held_in_eval_, [&](size_t i) { return entries_[i].training(); })) {
    set_modes();
  }
}

bool ModeSwitch::seems_released() const {
  return !held_in_eval_.empty() &&
         (entries_[held_in_eval_.front()].training() || entries_[held_in_eval_.back()].training());
}

bool ModeSwitch::holds_in_eval(const ModuleRef& module) const {
  const Entry& entry = entries_[entry_of_.at(module.identity())];
  return entry.held && entry.method == Method::eval_mode;
}

bool ModeSwitch::model_went_to_eval() const {
  const auto was_left = [](const Entry& entry) {
    return entry.left_training && entry.module.get();
  };
  return std::ranges::any_of(entries_, was_left) &&
         std::ranges::none_of(entries_,
                              [](const Entry& e) { return e.left_training && e.training(); });
}

void ModeSwitch::set_modes() {
  const bool went_to_eval = model_went_to_eval();
  std::vector<bool> wanted;
  for (auto& entry : entries_) {
    const bool users_mode = entry.training() || (entry.switched && !went_to_eval);
    const bool off = entry.held && entry.method == Method::eval_mode;
    entry.switched = users_mode && off;
    entry.left_training = users_mode && !off;
    wanted.push_back(users_mode && !off);
  }
  leave_one_training(wanted);
  held_in_eval_.clear();
  // An eager train() also sets all below it. Those come later in the list, and are put right then.
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.held && entry.method == Method::eval_mode && !wanted[i]) held_in_eval_.push_back(i);
    const ModuleRef* module = entry.module.get();
    if (module != nullptr && entry.training() != wanted[i]) set_mode(*module, wanted[i]);
  }
}

// With every module in eval mode, the user's own eval() would leave no trace.
void ModeSwitch::leave_one_training(std::vector<bool>& wanted) {
  if (std::ranges::any_of(entries_, &Entry::left_training)) return;
  // These compute the same in either mode.
  const auto first_of = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.switched && entry.module.get() && is_stock(*entry.module.get(), types);
    });
  };
  auto chosen =
      first_of({"Linear", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d",
                "Embedding", "LayerNorm", "GroupNorm", "ReLU", "GELU", "SiLU", "Tanh"});
  if (chosen == entries_.end()) chosen = first_of({"Sequential", "ModuleList", "ModuleDict"});
  for (size_t i = 0; chosen != entries_.end() && i < entries_.size(); ++i) {
    if (entries_[i].identity != chosen->identity) continue;
    entries_[i].switched = false;
    entries_[i].left_training = true;
    wanted[i] = true;
  }
}

bool ModeSwitch::knows(const ModuleRef& module) const {
  const auto found = entry_of_.find(module.identity());
  return found != entry_of_.end() && entries_[found->second].module.get() != nullptr;
}

}  // namespace thaw::detail
