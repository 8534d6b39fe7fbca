// The kept outputs, by example id, within a budget.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include <thaw/freeze/cache.h>

namespace thaw::detail {

/// One example's part of one output.
struct Piece {
  uint64_t place;  ///< Which output of which call of which stage.
  uint64_t key;    ///< A digest of all that it was computed from.
  at::Tensor values;
};

/// It never evicts. Training visits every example once before any comes again, so dropping the
/// oldest would drop exactly what is needed next.
class RowStore {
 public:
  explicit RowStore(const FrozenCacheOptions& options) : options_(options) {}

  /// Undefined unless the example has a piece with this place and this key.
  at::Tensor find(int64_t id, uint64_t place, uint64_t key) const;
  /// Keeps copies of all or none, in place of those with the same places. Returns whether there
  /// were any such with other keys.
  bool offer(int64_t id, const std::vector<Piece>& pieces);
  void count(bool is_hit) { ++(is_hit ? stats_.hits : stats_.misses); }
  void clear();

  const FrozenCacheOptions& options() const { return options_; }
  const FrozenCacheStats& stats() const { return stats_; }

 private:
  FrozenCacheOptions options_;
  FrozenCacheStats stats_;
  std::unordered_map<int64_t, std::unordered_map<uint64_t, Piece>> rows_;
  bool said_full_ = false;
};

}  // namespace thaw::detail
