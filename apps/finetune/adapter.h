// --lora.
#pragma once

#include <optional>

#include <thaw/adapt/lora.h>

#include "arguments.h"
#include "model/model.h"

namespace finetune {

/// Adapts the model as the flags ask, if they do. Its new modules train whole.
std::optional<thaw::Lora> add_adapter(const Arguments& arguments, const Anatomy& anatomy,
                                      const Model& model);

/// False for a weight that an adapter holds frozen, whatever the schedule says.
bool can_train(const at::Tensor& parameter);
/// The values of those that can.
int64_t count_trainable(const std::vector<at::Tensor>& parameters);

/// Writes PEFT's two files.
void save_adapter(const thaw::Lora& lora, const Arguments& arguments,
                  const std::filesystem::path& folder);

}  // namespace finetune
