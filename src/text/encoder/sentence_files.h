// The files that make a model folder one for sentence-transformers: how its tokens are pooled, and
// what follows that. An encoder carries them from the folder that it came from to those that it is
// saved in.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace thaw::detail {

/// Their bytes, by their path in the folder.
using SentenceFiles = std::map<std::filesystem::path, std::string>;

/// None if the folder has no modules.json.
SentenceFiles read_sentence_files(std::string_view caller, const std::filesystem::path& folder);

}  // namespace thaw::detail
