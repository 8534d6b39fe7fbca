#include <map>
#include <utility>

#include <thaw/adapt/lora.h>

#include "adapt/save.h"
#include "adapt/state.h"
#include "core/identity.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"

namespace thaw {
namespace {

using detail::fail;
using detail::quote;
using detail::lora::Layer;

constexpr std::string_view adding = "add_lora";

template <class Value>
using ByLayer = std::vector<std::pair<Selector, Value>>;

/// An attention and its out_proj have one rank and one alpha in PEFT.
std::string deciding_path(const Layer& layer, const std::vector<Layer>& layers) {
  const auto parent = std::ranges::find(layers, detail::parent_path(layer.path), &Layer::path);
  return parent != layers.end() && parent->is_attention ? parent->path : layer.path;
}

template <class Value>
Value value_for(const std::string& path, const ByLayer<Value>& values, Value otherwise) {
  for (const auto& [selector, value] : values) {
    if (selector.covers(path)) return value;
  }
  return otherwise;
}

template <class Value>
void check_each_decides(const ModuleRef& model, const std::vector<std::string>& paths,
                        const ByLayer<Value>& values, std::string_view option) {
  std::vector<std::string> open = paths;
  for (const auto& entry : values) {
    const Selector& selector = entry.first;
    detail::select_modules(adding, model, selector);
    if (std::erase_if(open, [&](const auto& path) { return selector.covers(path); }) > 0) continue;
    fail(adding, quote(selector.text()), " in the option ", option,
         " covers no adapted layer, beside those of the selectors before it.");
  }
}

std::set<std::string> whole_names(const ModuleRef& model, const std::optional<Selector>& whole) {
  if (!whole) return {};
  const StateDict tensors = detail::lora::stored_tensors(model);
  std::set<std::string> names;
  std::map<const void*, std::string> first_names;
  for (const size_t i : detail::Selection(tensors.names(), "parameter")
                            .select(adding, *whole, detail::Selection::Reach::covers)) {
    const auto& [name, tensor] = tensors.begin()[static_cast<ptrdiff_t>(i)];
    names.insert(name);
    first_names.emplace(detail::identity_of(tensor), name);
  }
  for (const auto& [name, tensor] : tensors) {
    const auto tied = first_names.find(detail::identity_of(tensor));
    if (tied == first_names.end() || names.contains(name)) continue;
    fail(adding, quote(tied->second), " and ", quote(name), " are one tensor, so modules_to_save ",
         "must name both or neither.");
  }
  return names;
}

}  // namespace

Lora add_lora(const ModuleRef& model, const Selector& layers, const LoraOptions& options) {
  detail::LoraPlan plan{.settings = {options.rank, options.alpha, options.dropout,
                                     options.rank_stabilized, options.dora}};
  check_settings(adding, plan.settings, "the adapter");
  const auto found =
      detail::lora::LayerFinder(adding, model)
          .select(layers, detail::lora::use_of(options.own_layers), options.modules_to_save);
  plan.whole = plan.training = whole_names(model, options.modules_to_save);

  std::vector<std::string> deciding;
  for (const Layer& layer : found) {
    if (!layer.shared_with.empty()) {
      fail(adding, quote(layer.path), " shares its weight with ", layer.shared_with,
           ", so its update could never be merged. Leave it out, or train both whole with ",
           "modules_to_save.");
    }
    const std::string& path = deciding.emplace_back(deciding_path(layer, found));
    auto settings = plan.settings;
    settings.rank = value_for(path, options.ranks, options.rank);
    settings.alpha = value_for(path, options.alphas, options.alpha);
    plan.updates.emplace_back(adding, layer, settings);
  }
  check_each_decides(model, deciding, options.ranks, "ranks");
  check_each_decides(model, deciding, options.alphas, "alphas");

  const auto grouped = std::ranges::find_if(found, [](auto& layer) { return layer.groups > 1; });
  if (grouped != found.end()) {
    detail::log(LogLevel::warning, quote(grouped->path), " is a convolution in groups. Its update ",
                "trains and saves as in PEFT, and as there it cannot be merged.");
  }
  for (auto& update : plan.updates) update.initialize();
  const auto state = std::make_shared<detail::LoraState>(adding, model, std::move(plan));
  state->install();
  return Lora(state);
}

Lora::Lora(std::shared_ptr<detail::LoraState> state) : state_(std::move(state)) {}
Lora::Lora(Lora&&) noexcept = default;
Lora& Lora::operator=(Lora&&) noexcept = default;
Lora::~Lora() = default;

const std::shared_ptr<detail::LoraState>& Lora::state() const {
  if (!state_) fail("Lora", "this one has been moved from.");
  return state_;
}

std::vector<at::Tensor> Lora::parameters() const { return state()->parameters(); }

std::vector<std::string> Lora::layers() const {
  std::vector<std::string> paths;
  for (const auto& update : state()->plan.updates) paths.push_back(update.layer.path);
  return paths;
}

void Lora::save(const std::filesystem::path& folder) const { save(folder, state()->plan.base); }

void Lora::save(const std::filesystem::path& folder, const LoraBase& base) const {
  detail::lora::save_adapter(*state(), folder, base);
}

void Lora::merge() { state()->merge(); }

void Lora::unmerge() {
  state()->check_enabled("Lora::unmerge");
  state()->unmerge();
}

bool Lora::is_merged() const { return state()->is_merged(); }

Lora::Disabled Lora::disable() { return Disabled(state()); }

Lora::Disabled::Disabled(std::shared_ptr<detail::LoraState> state) : state_(std::move(state)) {
  state_->disable();
}

Lora::Disabled::~Disabled() { state_->enable(); }

}  // namespace thaw
