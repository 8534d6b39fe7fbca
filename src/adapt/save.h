// Writing an adapter as PEFT's folder.
#pragma once

#include <filesystem>

#include "adapt/state.h"

namespace thaw::detail::lora {

void save_adapter(const LoraState& state, const std::filesystem::path& folder,
                  const LoraBase& base);

}  // namespace thaw::detail::lora
