#include "freeze/model_paths.h"

#include <algorithm>
#include <numeric>

#include "core/messages.h"
#include "core/paths.h"

namespace thaw::detail {
namespace {

/// Gives terms whose spans overlap the lowest number among them. `terms` are those of the layers,
/// in the order of the tree.
void merge_alternating_terms(std::vector<size_t>& terms) {
  std::unordered_map<size_t, size_t> last_layer;
  for (size_t i = 0; i < terms.size(); ++i) last_layer[terms[i]] = i;
  for (size_t begin = 0, end = 0; begin < terms.size(); begin = ++end) {
    size_t lowest = terms[begin];
    for (size_t i = begin; i <= end; ++i) {
      end = std::max(end, last_layer[terms[i]]);
      lowest = std::min(lowest, terms[i]);
    }
    for (size_t i = begin; i <= end; ++i) terms[i] = lowest;
  }
}

}  // namespace

ModelPaths::ModelPaths(std::string_view caller, const std::vector<NamedModule>& modules)
    : caller_(caller), paths_({}, "") {
  std::vector<std::string> paths;
  for (const auto& [path, module] : modules) {
    paths.push_back(path);
    kinds_.push_back(named_buffers(module, false).empty() ? Kind::module
                                                          : Kind::module_with_buffer);
    for (const auto& [name, _] : named_parameters(module, false)) {
      paths.push_back(join_path(path, name));
      kinds_.push_back(Kind::parameter);
    }
  }
  paths_ = Selection(std::move(paths), "module or parameter");
}

Selection::Positions ModelPaths::select(const Selector& selector) const {
  auto selected = paths_.select(caller_, selector, Selection::Reach::covers);
  if (std::ranges::all_of(selected, [&](size_t i) { return kinds_[i] == Kind::module; })) {
    fail(caller_, quote(selector.text()), " has no parameters.");
  }
  return selected;
}

std::vector<std::string> ModelPaths::covered_by(const Selector& selector) const {
  std::vector<std::string> covered;
  for (const size_t i : select(selector)) covered.push_back(paths_.paths()[i]);
  return covered;
}

Layers ModelPaths::layers(const Selector& selector) const {
  const auto& paths = paths_.paths();
  const auto selected = select(selector);
  std::unordered_map<std::string_view, size_t> term_of;
  const auto matches = paths_.by_term(selector, Selection::Reach::matches);
  for (size_t term = 0; term < matches.size(); ++term) {
    for (const size_t i : matches[term]) term_of.emplace(paths[i], term);
  }
  const auto outermost_match = [&](std::string_view path) {
    std::string_view layer;
    for (; !path.empty(); path = parent_path(path)) {
      if (term_of.contains(path)) layer = path;
    }
    return layer;
  };

  const bool has_parameters =
      std::ranges::any_of(selected, [&](size_t i) { return kinds_[i] == Kind::parameter; });
  std::vector<std::string_view> found;
  std::vector<size_t> terms;
  std::unordered_map<std::string_view, size_t> number_of;
  for (const size_t i : selected) {
    if (kinds_[i] != (has_parameters ? Kind::parameter : Kind::module_with_buffer)) continue;
    const auto layer = outermost_match(paths[i]);
    if (!number_of.emplace(layer, found.size()).second) continue;
    found.push_back(layer);
    terms.push_back(layer.empty() ? 0 : term_of.at(layer));
  }
  merge_alternating_terms(terms);
  std::vector<size_t> order(found.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, {}, [&](size_t number) { return terms[number]; });

  Layers layers;
  std::vector<size_t> position_of(found.size());
  for (const size_t number : order) {
    position_of[number] = layers.names.size();
    layers.names.emplace_back(found[number]);
  }
  size_t latest = 0;
  for (const size_t i : selected) {
    latest = number_of.try_emplace(outermost_match(paths[i]), latest).first->second;
    layers.positions[paths[i]] = position_of[latest];
  }
  return layers;
}

}  // namespace thaw::detail
