#include "text/tokenizer/models/merges.h"

#include <algorithm>
#include <functional>

namespace thaw::detail::tokenizing {

void Merger::offer(uint32_t left) {
  Link& link = links_[left];
  link.rank =
      link.next == word_.size() ? Merges::none : merges_.rank(word_[left].id, word_[link.next].id);
  if (link.rank == Merges::none) return;
  if (link.rank < current_rank_) {
    urgent_.emplace_back(link.rank, left);
    std::ranges::push_heap(urgent_, std::greater());
  } else {
    waiting_[link.rank].push_back(left);
  }
}

void Merger::apply(Candidate candidate) {
  const auto [rank, left] = candidate;
  Link& link = links_[left];
  if (link.rank != rank) return;
  word_[left].id = merges_.list()[rank].result;
  word_[left].range.end = word_[link.next].range.end;
  links_[link.next].rank = Merges::none;
  link.next = links_[link.next].next;
  if (link.next < word_.size()) links_[link.next].previous = left;
  if (left > 0) offer(link.previous);
  offer(left);
}

void Merger::apply_urgent() {
  while (!urgent_.empty()) {
    std::ranges::pop_heap(urgent_, std::greater());
    const Candidate candidate = urgent_.back();
    urgent_.pop_back();
    apply(candidate);
  }
}

size_t Merger::merge(std::span<ModelToken> word) {
  constexpr size_t long_word = 4096;
  if (word.size() < 2) return word.size();
  word_ = word;
  links_.resize(word.size());
  current_rank_ = word.size() < long_word ? Merges::none : 0;
  for (uint32_t at = 0; at < word.size(); ++at) {
    links_[at] = {.previous = at - 1, .next = at + 1};
    offer(at);
  }
  apply_urgent();
  while (!waiting_.empty()) {
    auto sweep = waiting_.extract(waiting_.begin());
    current_rank_ = sweep.key();
    if (!std::ranges::is_sorted(sweep.mapped())) std::ranges::sort(sweep.mapped());
    for (const uint32_t left : sweep.mapped()) {
      apply({current_rank_, left});
      apply_urgent();
    }
  }

  size_t kept = 0;
  for (uint32_t at = 0; at < word.size(); at = links_[at].next) word[kept++] = word[at];
  return kept;
}

}  // namespace thaw::detail::tokenizing
