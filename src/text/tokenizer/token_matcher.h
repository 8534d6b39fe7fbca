// Finds any of a set of strings in text: the leftmost match, and of those the longest.
#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace thaw::detail::tokenizing {

class TokenMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
    size_t index;  ///< As given to add().
  };

  /// Of two equal patterns the first stays. An empty one never matches.
  void add(std::string_view pattern, size_t index) {
    if (pattern.empty()) return;
    starts_.set(static_cast<unsigned char>(pattern.front()));
    size_t node = 0;
    for (const char byte : pattern) {
      node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
      if (node == nodes_.size()) nodes_.emplace_back();
    }
    if (!nodes_[node].index) nodes_[node].index = index;
  }

  bool empty() const { return starts_.none(); }

  std::optional<Match> find(std::string_view text, size_t from = 0) const {
    for (size_t begin = from; begin < text.size(); ++begin) {
      if (!starts_[static_cast<unsigned char>(text[begin])]) continue;
      std::optional<Match> longest;
      for (size_t node = 0, end = begin; end < text.size();) {
        const auto child = nodes_[node].children.find(text[end++]);
        if (child == nodes_[node].children.end()) break;
        node = child->second;
        if (nodes_[node].index) longest = {begin, end, *nodes_[node].index};
      }
      if (longest) return longest;
    }
    return std::nullopt;
  }

 private:
  struct Node {
    std::map<char, size_t> children;
    std::optional<size_t> index;
  };

  std::bitset<256> starts_;
  std::vector<Node> nodes_ = std::vector<Node>(1);
};

}  // namespace thaw::detail::tokenizing
