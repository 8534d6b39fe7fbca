#include "text/tokenizer/models/prefix_tree.h"

#include <algorithm>
#include <queue>
#include <span>

namespace thaw::detail::tokenizing {

PrefixTree::PrefixTree(const std::vector<std::string>& tokens) : nodes_(1), labels_(1, '\0') {
  using Entry = std::pair<std::string_view, int32_t>;
  std::vector<Entry> sorted;
  sorted.reserve(tokens.size());
  for (const std::string& token : tokens) sorted.emplace_back(token, sorted.size());
  std::ranges::sort(sorted);

  // Breadth first: for each node in turn, its depth and the tokens that pass through it.
  std::queue<std::pair<size_t, std::span<const Entry>>> pending;
  pending.emplace(0, sorted);
  for (size_t node = 0; node < nodes_.size(); ++node, pending.pop()) {
    const size_t depth = pending.front().first;
    std::span<const Entry> entries = pending.front().second;
    for (; !entries.empty() && entries[0].first.size() == depth; entries = entries.subspan(1)) {
      nodes_[node].id = entries[0].second;
    }
    nodes_[node].first_child = static_cast<uint32_t>(nodes_.size());
    while (!entries.empty()) {
      const char label = entries[0].first[depth];
      const auto end = std::ranges::find_if(
          entries, [&](const Entry& entry) { return entry.first[depth] != label; });
      pending.emplace(depth + 1, std::span(entries.begin(), end));
      entries = {end, entries.end()};
      ++nodes_[node].children;
      nodes_.emplace_back();
      labels_ += label;
    }
  }
}

}  // namespace thaw::detail::tokenizing
