#include "text/encoder/names.h"

#include <algorithm>

#include "core/messages.h"
#include "core/paths.h"

namespace thaw::detail {
namespace {

/// `path` lies within `from`.
std::string moved(std::string_view path, std::string_view from, std::string_view to) {
  return concat(to, path.substr(from.size()));
}

/// "3.output.dense" as "3." and "output.dense".
std::pair<std::string_view, std::string_view> split_after_index(std::string_view path) {
  const size_t end = std::min(path.find('.'), path.size() - 1) + 1;
  return {path.substr(0, end), path.substr(end)};
}

std::optional<std::string> name_in_body(const Architecture& architecture, std::string_view path) {
  constexpr std::string_view layers = "encoder.layer.";
  if (!is_within(path, "encoder")) return std::string(path);
  if (path.starts_with(layers)) {
    const auto [index, part] = split_after_index(path.substr(layers.size()));
    for (const auto& [bert, own] : architecture.layer_names) {
      if (!is_within(part, bert)) continue;
      if (own.empty()) return std::nullopt;
      return concat(architecture.stack, ".layer.", index, moved(part, bert, own));
    }
  }
  return moved(path, "encoder", architecture.stack);
}

}  // namespace

std::optional<std::string> name_in_transformers(const Architecture& architecture,
                                                std::optional<text::Task> task,
                                                std::string_view path) {
  if (path.empty()) return "";
  const std::string_view pooler = task ? architecture.pooler : architecture.bare_pooler;
  if (is_within(path, "pooler.dense")) return moved(path, "pooler.dense", pooler);
  if (path == "pooler") {
    if (last_segment(parent_path(pooler)) != "pooler") return std::nullopt;
    return std::string(parent_path(pooler));
  }
  if (!task) return name_in_body(architecture, path);

  const bool tags = task == text::Task::tokens;
  if (path == "head.temperature") return std::nullopt;
  if (is_within(path, "head")) return moved(path, "head", tags ? "classifier" : architecture.head);
  if (path == "dropout") return std::string(tags ? "dropout" : architecture.dropout);
  const auto name = name_in_body(architecture, path);
  return name ? std::optional(join_path(architecture.body, *name)) : std::nullopt;
}

std::string with_bert_names(const Architecture& architecture, std::string_view key) {
  if (const std::string body = concat(architecture.body, "."); key.starts_with(body)) {
    key.remove_prefix(body.size());
  }
  if (is_within(key, architecture.bare_pooler)) {
    return moved(key, architecture.bare_pooler, "pooler.dense");
  }
  const std::string layers = concat(architecture.stack, ".layer.");
  const size_t start = key.rfind(layers);
  if (start == std::string_view::npos) return std::string(key);
  const auto [index, part] = split_after_index(key.substr(start + layers.size()));
  const auto found = std::ranges::find_if(architecture.layer_names, [&](const OwnName& name) {
    return !name.own.empty() && is_within(part, name.own);
  });
  return concat(key.substr(0, start), "encoder.layer.", index,
                found == architecture.layer_names.end() ? std::string(part)
                                                        : moved(part, found->own, found->bert));
}

}  // namespace thaw::detail

namespace thaw::text {

std::string EncoderImpl::python_path(std::string_view path) const {
  return detail::name_in_transformers(detail::architecture_of(config()), {}, path)
      .value_or(std::string(path));
}

std::string TaskModel::python_path(std::string_view path) const {
  return transformers_name(*this, path).value_or(std::string(path));
}

std::optional<std::string> transformers_name(const Encoder& encoder, std::string_view path) {
  return detail::name_in_transformers(detail::architecture_of(encoder->config()), {}, path);
}

std::optional<std::string> transformers_name(const TaskModel& model, std::string_view path) {
  return detail::name_in_transformers(detail::architecture_of(model.encoder()->config()),
                                      model.task(), path);
}

}  // namespace thaw::text
