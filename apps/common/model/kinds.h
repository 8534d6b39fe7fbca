// describe_model, load_model and load_trained, for each kind of folder.
#pragma once

#include "core/json.h"
#include "model/model.h"

namespace finetune {

/// Null if the folder has no config.json.
thaw::detail::Json read_config(const std::filesystem::path& folder);
/// Whether the name of a class that the config's "architectures" lists ends so.
bool has_class(const thaw::detail::Json& config, std::string_view ending);

namespace native {
/// False only if config.json names an architecture that thaw's encoder lacks.
bool may_load(const std::filesystem::path& folder);
Anatomy describe(const Base& base, int64_t max_length);
std::unique_ptr<Model> load(const Base& base, const Purpose& purpose);
/// Of the folder's trained head, if it has one.
std::optional<Purpose> purpose_of(const std::filesystem::path& folder);
std::unique_ptr<Model> load_trained(const std::filesystem::path& folder);
}  // namespace native

namespace exported {
/// Whether thaw-export wrote the folder, or a run that started from such a one.
bool is_in(const std::filesystem::path& folder);
Anatomy describe(const Base& base, TaskKind task, int64_t max_length);
std::unique_ptr<Model> load(const Base& base, const Purpose& purpose);
std::optional<Purpose> purpose_of(const std::filesystem::path& folder);
std::unique_ptr<Model> load_trained(const std::filesystem::path& folder, const Purpose& purpose);
}  // namespace exported

}  // namespace finetune
