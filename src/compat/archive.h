// Writing a zip archive as PyTorch does: under one top folder, uncompressed and aligned.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace thaw::detail {

/// Names are without the top folder. `write` is given the archive's bytes in order, and may throw.
void write_archive(const std::map<std::string, std::string_view>& entries,
                   const std::function<void(std::string_view)>& write);

}  // namespace thaw::detail
