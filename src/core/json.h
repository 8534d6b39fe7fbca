// JSON as people save it: with comments, trailing commas, a byte-order mark, or in UTF-16.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <thaw/core/api.h>

namespace thaw::detail {

using Json = nlohmann::json;

inline constexpr size_t max_json_bytes = 100'000'000;
inline constexpr size_t max_json_depth = 64;
/// Parsed, a value takes up to thirty times the bytes of its text.
inline constexpr int64_t max_json_values = 5'000'000;

/// A syntax error, a repeated key, too many values or too deep a nesting is an Error from `caller`
/// that names `source` and, for syntax, the line and column.
THAW_API Json parse_json(std::string_view caller, std::string bytes, std::string_view source);

THAW_API Json read_json(std::string_view caller, const std::filesystem::path& path,
                        size_t max_bytes = max_json_bytes);

/// Indented, and atomically.
THAW_API void write_json(std::string_view caller, const std::filesystem::path& path,
                         const Json& value);

}  // namespace thaw::detail
