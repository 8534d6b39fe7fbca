// The kept outputs, by example id, within a budget.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include <thaw/freeze/cache.h>

#include "freeze/cache/rows.h"

namespace thaw::detail {

/// All that the frozen stages gave for one example.
struct CachedRow {
  /// Of the input that it was computed from.
  uint64_t digest = 0;
  /// For each stage, a piece for each of its outputs.
  std::vector<std::vector<RowPiece>> stages;
};

/// It never evicts. Training visits every example once before any comes again, so dropping the
/// oldest would drop exactly what is needed next.
class RowStore {
 public:
  explicit RowStore(const FrozenCacheOptions& options) : options_(options) {}

  /// Counts a hit or a miss. A row that was kept for another input is dropped.
  std::shared_ptr<const CachedRow> find(int64_t id, uint64_t digest);
  /// Keeps a copy if there is room.
  void offer(int64_t id, const CachedRow& row);
  void clear();

  const FrozenCacheOptions& options() const { return options_; }
  const FrozenCacheStats& stats() const { return stats_; }

 private:
  FrozenCacheOptions options_;
  FrozenCacheStats stats_;
  std::unordered_map<int64_t, std::shared_ptr<const CachedRow>> rows_;
  bool said_full_ = false;
  bool said_changed_ = false;
};

}  // namespace thaw::detail
