#include "freeze/modes.h"

#include <algorithm>
#include <unordered_set>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/rnn.h>

#include <thaw/core/keeps_mode.h>

#include "core/selection.h"
#include "freeze/anatomy.h"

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

bool is_stock(const ModuleRef& module) {
  if (const auto* eager = module.eager()) return eager->name().starts_with("torch::nn::");
  return module.script()->type()->name()->qualifiedName().starts_with("__torch__.torch.nn.");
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
    Entry entry{.module = named.module, .identity = named.module.identity()};
    if (auto* eager = named.module.eager()) entry.owner = eager->weak_from_this();
    entry.method = method_for(named, options);
    entries_.push_back(std::move(entry));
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
  return visit_rnn_dropout(module, [](double) {}) ? Method::zero_dropout : Method::eval_mode;
}

void ModeSwitch::hold(const std::vector<bool>& frozen) {
  // A module that is registered twice is held only if it is frozen under both names.
  std::unordered_set<const void*> free;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!frozen[i] || entries_[i].method == Method::none) free.insert(entries_[i].identity);
  }
  held_in_eval_.clear();
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    const bool held = !free.contains(entry.identity);
    if (entry.method == Method::zero_dropout && held != entry.held && entry.alive()) {
      visit_rnn_dropout(entry.module, [&](double& dropout) {
        if (held && dropout != 0.0) entry.dropout = std::exchange(dropout, 0.0);
        if (!held && entry.dropout != 0.0) dropout = entry.dropout;
      });
    }
    entry.held = held;
    if (held && entry.method == Method::eval_mode) held_in_eval_.push_back(i);
  }
  set_modes();
}

void ModeSwitch::reassert() {
  if (std::ranges::any_of(held_in_eval_, [&](size_t i) { return entries_[i].training(); })) {
    set_modes();
  }
}

bool ModeSwitch::model_went_to_eval() const {
  const auto witness = [](const Entry& entry) { return entry.witness && entry.alive(); };
  return std::ranges::any_of(entries_, witness) &&
         std::ranges::none_of(entries_, [](const Entry& e) { return e.witness && e.training(); });
}

void ModeSwitch::set_modes() {
  const bool went_to_eval = model_went_to_eval();
  std::vector<bool> wanted;
  for (auto& entry : entries_) {
    const bool users_mode = entry.training() || (entry.switched && !went_to_eval);
    const bool off = entry.held && entry.method == Method::eval_mode;
    entry.switched = users_mode && off;
    entry.witness = users_mode && !off;
    wanted.push_back(users_mode && !off);
  }
  // An eager train() also sets all below it. Those come later in the list, and are put right then.
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.alive() && entry.training() != wanted[i]) set_mode(entry.module, wanted[i]);
  }
}

bool is_repeatable(const ModuleRef& module) {
  const std::string type = module.type_name();
  const bool has_statistics = is_norm_layer(module) && !named_buffers(module).empty();
  if (type.starts_with("BatchNorm") && !has_statistics) return false;
  // A class derived from the head may draw numbers of its own.
  if (!module.is_training() || (keeps_mode(module) && type == "SoftmaxHead")) return true;
  bool drops = false;
  if (visit_rnn_dropout(module, [&](double dropout) { drops |= dropout != 0.0; })) return !drops;
  const auto mentions = [&](std::string_view word) { return type.find(word) != std::string::npos; };
  constexpr std::string_view random[] = {"Dropout", "RReLU", "Attention", "LSTM", "GRU", "RNN"};
  return is_stock(module) && !has_statistics && std::ranges::none_of(random, mentions);
}

}  // namespace thaw::detail
