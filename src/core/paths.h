// Dotted paths, such as "encoder.layer.3". The root's path is empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace thaw::detail {

inline std::string join_path(std::string_view parent, std::string_view child) {
  std::string path(parent);
  if (!parent.empty() && !child.empty()) path += '.';
  return path.append(child);
}

inline std::string_view parent_path(std::string_view path) {
  const size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? std::string_view() : path.substr(0, dot);
}

inline std::string_view last_segment(std::string_view path) {
  return path.substr(path.rfind('.') + 1);
}

/// Whether `path` is `ancestor` or lies under it.
inline bool is_within(std::string_view path, std::string_view ancestor) {
  return ancestor.empty() || path == ancestor ||
         (path.starts_with(ancestor) && path[ancestor.size()] == '.');
}

/// The pieces between separators, empty ones included. Empty text has none.
inline std::vector<std::string_view> split(std::string_view text, char separator = '.') {
  std::vector<std::string_view> pieces;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    pieces.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

}  // namespace thaw::detail
