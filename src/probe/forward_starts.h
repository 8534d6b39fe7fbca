// Telling where a forward begins in a model that does not say.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>

namespace thaw::detail {

/// Is told of the calls of a model's layers on one thread. A new forward has begun when the layer
/// that came first comes again, or when any comes again after the captures were read.
class ForwardStarts {
 public:
  /// Counts the calls and the reads.
  int64_t now() const { return now_; }

  /// Returns the time at which a new forward began, if this call shows that one has.
  std::optional<int64_t> note_call(const void* layer) {
    ++now_;
    std::optional<int64_t> start;
    if (seen_.contains(layer) && (layer == first_ || read_at_)) {
      start = read_at_.value_or(now_);
      restart();
    }
    note_marked_call(layer);
    return start;
  }

  /// For a call inside a forward whose start is known.
  void note_marked_call(const void* layer) {
    if (seen_.empty()) first_ = layer;
    seen_.insert(layer);
  }

  void note_read() { read_at_ = ++now_; }

  void restart() {
    seen_.clear();
    read_at_.reset();
  }

 private:
  std::unordered_set<const void*> seen_;
  const void* first_ = nullptr;
  std::optional<int64_t> read_at_;
  int64_t now_ = 0;
};

}  // namespace thaw::detail
