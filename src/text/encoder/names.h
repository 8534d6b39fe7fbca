// Between the paths in thaw's encoder, which are BERT's, and those of transformers.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <thaw/text/task_model.h>

#include "text/encoder/architectures.h"

namespace thaw::detail {

/// For a model with the head of `task`, or else for a bare encoder. Nothing if transformers has no
/// such module.
std::optional<std::string> name_in_transformers(const Architecture& architecture,
                                                std::optional<text::Task> task,
                                                std::string_view path);

/// A key of a file of weights, with its stack and the parts of its layer named as BERT's are, and
/// without the name of the body at its start.
std::string with_bert_names(const Architecture& architecture, std::string_view key);

}  // namespace thaw::detail
