// The merges of BPE, and applying them to a word. The lowest rank merges first, and within one rank
// the leftmost pair.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/models/model.h"

namespace thaw::detail::tokenizing {

class Merges {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  struct Merge {
    uint32_t left;
    uint32_t right;
    uint32_t result;
  };

  /// A pair that is listed twice has its later rank, as in tokenizers.
  void add(Merge merge) {
    ranks_[key(merge.left, merge.right)] = static_cast<uint32_t>(list_.size());
    list_.push_back(merge);
  }
  /// By rank.
  const std::vector<Merge>& list() const { return list_; }
  uint32_t rank(int64_t left, int64_t right) const {
    const auto found = ranks_.find(key(left, right));
    return found == ranks_.end() ? none : found->second;
  }

 private:
  static uint64_t key(uint64_t left, uint64_t right) { return left << 32U | right; }

  std::vector<Merge> list_;
  std::unordered_map<uint64_t, uint32_t> ranks_;
};

/// Keeps its memory from word to word.
class Merger {
 public:
  explicit Merger(const Merges& merges) : merges_(merges) {}

  /// Merges in place, and returns how many tokens are left.
  size_t merge(std::span<ModelToken> word);

 private:
  struct Link {
    uint32_t previous;
    uint32_t next;
    uint32_t rank;  ///< Of the merge with the next token.
  };
  using Candidate = std::pair<uint32_t, uint32_t>;  // A rank, and the left token.

  /// Notes whether the token at `left` can merge with the next one.
  void offer(uint32_t left);
  /// Does the merge, unless one of its tokens has changed since it was offered.
  void apply(Candidate candidate);
  void apply_urgent();

  const Merges& merges_;
  std::span<ModelToken> word_;
  std::vector<Link> links_;
  // A heap of all candidates would take n log n steps, which mostly miss the cache. So a long word
  // is swept once for each rank, and only those below the current one go to the heap.
  uint32_t current_rank_ = Merges::none;
  std::vector<Candidate> urgent_;
  std::map<uint32_t, std::vector<uint32_t>> waiting_;
};

}  // namespace thaw::detail::tokenizing
