#include "weights/names.h"

#include <algorithm>
#include <set>
#include <span>

#include <ATen/ATen.h>

#include <thaw/core/state_dict.h>

#include "core/messages.h"
#include "core/paths.h"
#include "formats/entries.h"

namespace thaw::detail {
namespace {

using Segments = std::span<const std::string_view>;

/// What DataParallel, torch.compile and the task models of transformers put around a model.
constexpr std::string_view wrapper_names[] = {"module", "_orig_mod", "bert", "roberta"};

/// What those two, FSDP and activation checkpointing put around any module.
constexpr std::string_view inner_wrapper_names[] = {"module", "_orig_mod", "_fsdp_wrapped_module",
                                                    "_checkpoint_wrapped_module"};

/// `names` holds a new name for each entry.
StateDict with_names(const StateDict& weights, const std::vector<std::string>& names) {
  StateDict renamed;
  renamed.metadata() = weights.metadata();
  for (const auto& [name, tensor] : weights) {
    const std::string& new_name = names[renamed.size()];
    if (renamed.contains(new_name)) {
      fail(loading, "after renaming, ", quote(name), " and another weight are both named ",
           quote(new_name), ".");
    }
    renamed.insert(new_name, tensor);
  }
  return renamed;
}

std::string join_segments(Segments segments) {
  std::string path;
  for (const auto segment : segments) path = join_path(path, segment);
  return path;
}

bool is_wildcard(std::string_view segment) { return segment == "*" || segment == "**"; }

/// Whether `name` starts with `pattern`. If so, `captures` gains the text of each wildcard and then
/// the rest of the name.
bool match_start(Segments pattern, Segments name, std::vector<std::string>& captures) {
  if (pattern.empty()) {
    captures.push_back(join_segments(name));
    return true;
  }
  if (!is_wildcard(pattern[0])) {
    return !name.empty() && name[0] == pattern[0] &&
           match_start(pattern.subspan(1), name.subspan(1), captures);
  }
  const bool single = pattern[0] == "*";
  const size_t longest = single ? std::min<size_t>(1, name.size()) : name.size();
  for (size_t length = single ? 1 : 0; length <= longest; ++length) {
    captures.push_back(join_segments(name.first(length)));
    if (match_start(pattern.subspan(1), name.subspan(length), captures)) return true;
    captures.pop_back();
  }
  return false;
}

/// People often end a prefix with its dot.
std::string_view without_final_dot(std::string_view path) {
  return path.ends_with('.') ? path.substr(0, path.size() - 1) : path;
}

std::optional<std::string> apply_rename(const Rename& rename, std::string_view name) {
  std::vector<std::string> captures;
  if (!match_start(split(without_final_dot(rename.from)), split(name), captures)) {
    return std::nullopt;
  }
  std::string result;
  auto capture = captures.begin();
  for (const auto segment : split(without_final_dot(rename.to))) {
    result = join_path(result, is_wildcard(segment) ? *capture++ : segment);
  }
  return join_path(result, *capture);
}

std::vector<std::string_view> wildcards_of(std::string_view pattern) {
  auto segments = split(pattern);
  std::erase_if(segments, [](auto segment) { return !is_wildcard(segment); });
  return segments;
}

StateDict apply_renames(const StateDict& weights, const std::vector<Rename>& renames) {
  for (const auto& [from, to] : renames) {
    if (wildcards_of(from) != wildcards_of(to)) {
      fail(loading, "the rename of ", quote(from), " to ", quote(to),
           " must have the same wildcards on both sides.");
    }
  }
  std::vector<bool> used(renames.size());
  auto names = weights.names();
  for (auto& name : names) {
    for (size_t i = 0; i < renames.size(); ++i) {
      if (auto renamed = apply_rename(renames[i], name)) {
        name = std::move(*renamed);
        used[i] = true;
        break;
      }
    }
  }
  if (const auto unused = std::find(used.begin(), used.end(), false); unused != used.end()) {
    const std::string& from = renames[unused - used.begin()].from;
    fail(loading, "the rename of ", quote(from), " applies to no weight.",
         suggest(from, leading_paths(weights.names())));
  }
  return with_names(weights, names);
}

/// The wrappers that `name` starts with, as a path.
std::string leading_wrappers(std::string_view name) {
  constexpr size_t deepest = 4;
  const auto segments = split(parent_path(name));
  size_t count = 0;
  while (count < std::min(segments.size(), deepest) &&
         std::ranges::count(wrapper_names, segments[count]) > 0) {
    ++count;
  }
  return join_segments(Segments(segments).first(count));
}

/// Each leading part of the wrappers around any of `tensors`. The shortest, "", comes first.
std::set<std::string> wrapper_paths(const StateDict& tensors) {
  std::set<std::string> paths{""};
  for (const auto& [name, _] : tensors) {
    for (std::string path = leading_wrappers(name); paths.insert(path).second;) {
      path = std::string(parent_path(path));
    }
  }
  return paths;
}

std::string_view first_segment(std::string_view name) { return name.substr(0, name.find('.')); }

/// `name` without as much of `path` as it starts with. A head lies beside "bert", not under it.
std::string_view without_wrappers(std::string_view name, std::string_view path) {
  while (!is_within(parent_path(name), path)) path = parent_path(path);
  return relative_path(name, path);
}

/// The paths of the model's tensors, and of the modules above them.
std::set<std::string> all_paths(const StateDict& targets) {
  std::set<std::string> paths;
  for (const auto& [name, _] : targets) {
    for (std::string_view path = name; !path.empty(); path = parent_path(path)) paths.emplace(path);
  }
  return paths;
}

/// Drops each wrapper inside a module of the model that has no child of that name.
StateDict without_inner_wrappers(const StateDict& weights, const StateDict& targets) {
  const auto paths = all_paths(targets);
  auto names = weights.names();
  for (auto& name : names) {
    std::string path;
    for (const auto segment : split(parent_path(name))) {
      std::string child = join_path(path, segment);
      const bool wraps = std::ranges::count(inner_wrapper_names, segment) > 0 &&
                         (path.empty() || paths.contains(path)) && !paths.contains(child);
      if (!wraps) path = std::move(child);
    }
    std::string plain = join_path(path, last_segment(name));
    if (paths.contains(path) || targets.contains(plain)) name = std::move(plain);
  }
  const bool distinct = std::set(names.begin(), names.end()).size() == names.size();
  return distinct ? with_names(weights, names) : weights;
}

/// Tries each way to drop wrappers and add the model's own, and keeps the one that matches the most
/// tensors, then the most modules. With equal scores it changes the least.
StateDict adapt_wrappers(const StateDict& weights, const StateDict& targets) {
  const auto paths = all_paths(targets);
  const auto has_place = [&](std::string_view parent, std::string_view name) {
    return paths.contains(join_path(parent, first_segment(name)));
  };

  std::vector<std::string> best = weights.names();
  std::pair<size_t, size_t> best_score;
  for (const auto& added : wrapper_paths(targets)) {
    for (const auto& dropped : wrapper_paths(weights)) {
      std::vector<std::string> names;
      std::pair<size_t, size_t> score;
      for (const auto& [saved, _] : weights) {
        const auto name = without_wrappers(saved, dropped);
        std::string_view parent = added;
        while (!parent.empty() && !has_place(parent, name)) parent = parent_path(parent);
        names.push_back(join_path(parent, name));
        score.first += targets.contains(names.back()) ? 1 : 0;
        score.second += has_place("", names.back()) ? 1 : 0;
      }
      if (score > best_score && std::set(names.begin(), names.end()).size() == names.size()) {
        best = std::move(names);
        best_score = score;
      }
    }
  }
  return with_names(weights, best);
}

/// g v / |v|, where the norm runs over the dimensions in which g has one value. Undefined for other
/// shapes than weight_norm makes.
at::Tensor from_weight_norm(const at::Tensor& g, const at::Tensor& v) {
  if (g.dim() != 0 && g.dim() != v.dim()) return {};
  std::vector<int64_t> summed;
  for (int64_t i = 0; i < v.dim(); ++i) {
    if (g.dim() == 0 || g.size(i) == 1) {
      summed.push_back(i);
    } else if (g.size(i) != v.size(i)) {
      return {};
    }
  }
  if (std::ssize(summed) + 1 < v.dim()) return {};
  const at::Tensor wide = v.to(c10::promoteTypes(v.scalar_type(), at::kFloat));
  const at::Tensor norm =
      summed.empty() ? wide.abs() : at::linalg_vector_norm(wide, 2, summed, /*keepdim=*/true);
  return wide * (g / norm);
}

at::Tensor from_pruning(const at::Tensor& mask, const at::Tensor& original) {
  return mask.sizes() == original.sizes() ? original * mask : at::Tensor();
}

/// For each of the model's tensors that `weights` has only as the factors of weight_norm, in its
/// old or its new form, or of torch.nn.utils.prune: replaces those by the tensor itself.
void multiply_out_weights(StateDict& weights, const StateDict& targets) {
  const auto factor = [&](const std::string& name) {
    const at::Tensor* tensor = weights.find(name);
    return tensor && tensor->defined() && !tensor->is_meta() && tensor->layout() == at::kStrided &&
           tensor->is_floating_point() && !targets.contains(name);
  };
  for (const auto& [name, _] : targets) {
    if (weights.contains(name)) continue;
    const std::string inner =
        join_path(join_path(parent_path(name), "parametrizations"), last_segment(name));
    for (const auto& [first, second, combine] :
         {std::tuple(name + "_g", name + "_v", &from_weight_norm),
          std::tuple(inner + ".original0", inner + ".original1", &from_weight_norm),
          std::tuple(name + "_mask", name + "_orig", &from_pruning)}) {
      if (!factor(first) || !factor(second)) continue;
      const at::Tensor whole = combine(weights.at(first), weights.at(second));
      if (!whole.defined()) continue;
      weights.erase(first);
      weights.erase(second);
      weights.set(name, whole);
    }
  }
}

void adapt_norm_names(StateDict& weights, const StateDict& targets) {
  for (const auto& name : weights.names()) {
    const auto leaf = last_segment(name);
    if ((leaf != "gamma" && leaf != "beta") || targets.contains(name)) continue;
    std::string modern = join_path(parent_path(name), leaf == "gamma" ? "weight" : "bias");
    if (targets.contains(modern) && !weights.contains(modern)) {
      weights.rename(name, std::move(modern));
    }
  }
}

}  // namespace

StateDict translate_names(const StateDict& weights, const StateDict& targets,
                          const LoadOptions& options) {
  const auto prefix = without_final_dot(options.prefix);
  StateDict result = entries_under(weights, prefix);
  if (result.empty() && !prefix.empty()) {
    fail(loading, "no weight has the prefix ", quote(prefix), ".",
         suggest(prefix, leading_paths(weights.names())),
         " For another entry of a torch.save checkpoint, set ReadOptions::key.");
  }
  result = apply_renames(result, options.renames);
  if (options.adapt_names) {
    result = without_inner_wrappers(adapt_wrappers(result, targets), targets);
    multiply_out_weights(result, targets);
    adapt_norm_names(result, targets);
  }
  return result;
}

bool is_optional_buffer(std::string_view name) {
  return last_segment(name) == "position_ids" || last_segment(name) == "num_batches_tracked";
}

std::string advise_on_names(const StateDict& weights, const StateDict& targets) {
  const auto path_to = [](const StateDict& outer, const StateDict& inner) -> std::string {
    for (const auto& [name, _] : outer) {
      for (size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
        if (inner.contains(std::string_view(name).substr(dot + 1))) return name.substr(0, dot);
      }
    }
    return "";
  };
  if (const auto prefix = path_to(weights, targets); !prefix.empty()) {
    return "Try {.prefix = " + quote(prefix) + "}.";
  }
  if (const auto module = path_to(targets, weights); !module.empty()) {
    return "Try loading them into the submodule " + quote(module) + ".";
  }
  return "";
}

}  // namespace thaw::detail
