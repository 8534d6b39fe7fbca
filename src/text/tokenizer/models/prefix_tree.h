// Finds all the tokens that a text starts with.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace thaw::detail::tokenizing {

class PrefixTree {
 public:
  /// Of two equal tokens the later one counts.
  explicit PrefixTree(const std::vector<std::string>& tokens);

  /// Calls visit(id, length) for each, from the shortest on.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    for (size_t node = 0, length = 0; length < text.size();) {
      const size_t first = nodes_[node].first_child;
      const size_t child =
          std::string_view(labels_.data() + first, nodes_[node].children).find(text[length++]);
      if (child == std::string_view::npos) return;
      node = first + child;
      if (nodes_[node].id >= 0) visit(nodes_[node].id, length);
    }
  }

 private:
  struct Node {
    uint32_t first_child = 0;  // The others follow it.
    uint32_t children = 0;
    int32_t id = -1;
  };

  std::vector<Node> nodes_;
  std::string labels_;  // The byte that leads to each node.
};

}  // namespace thaw::detail::tokenizing
