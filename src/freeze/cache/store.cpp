#include "freeze/cache/store.h"

#include "core/messages.h"

namespace thaw::detail {
namespace {

/// With the bookkeeping, which outweighs the values where rows are short.
int64_t bytes_of(const CachedRow& row) {
  size_t bytes = sizeof(CachedRow);
  for (const auto& pieces : row.stages) {
    bytes += sizeof(std::vector<RowPiece>);
    for (const auto& piece : pieces) {
      bytes += sizeof(RowPiece);
      if (!piece.values.defined()) continue;
      bytes += piece.values.nbytes() + sizeof(c10::TensorImpl) + sizeof(c10::StorageImpl);
    }
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

std::shared_ptr<const CachedRow> RowStore::find(int64_t id, uint64_t digest) {
  const auto found = rows_.find(id);
  if (found != rows_.end() && found->second->digest == digest) {
    ++stats_.hits;
    return found->second;
  }
  if (found != rows_.end()) {
    if (!std::exchange(said_changed_, true)) {
      log(LogLevel::warning, "FrozenCache: example ", id, " came back with other input, so it is ",
          "computed again. Ids must be unique across data sets, and input must not be augmented.");
    }
    stats_.bytes -= bytes_of(*found->second);
    --stats_.examples;
    rows_.erase(found);
  }
  ++stats_.misses;
  return nullptr;
}

void RowStore::offer(int64_t id, const CachedRow& row) {
  if (rows_.contains(id)) return;  // It was twice in its batch.
  const int64_t bytes = bytes_of(row);
  if (bytes > options_.max_bytes - stats_.bytes) {
    if (!std::exchange(said_full_, true)) {
      log(LogLevel::info, "FrozenCache: full at ", with_commas(stats_.examples), " examples (",
          with_commas(stats_.bytes), " bytes). The rest are computed each time.");
    }
    return;
  }
  auto kept = std::make_shared<CachedRow>(row);
  for (auto& pieces : kept->stages) {
    for (auto& piece : pieces) {
      at::Tensor& values = piece.values;
      if (!values.defined()) continue;
      // A view would keep its whole batch alive.
      values = values.to(options_.device.value_or(values.device()), values.scalar_type(),
                         /*non_blocking=*/false, /*copy=*/true);
    }
  }
  rows_.emplace(id, std::move(kept));
  stats_.bytes += bytes;
  ++stats_.examples;
}

void RowStore::clear() {
  rows_.clear();
  stats_.examples = 0;
  stats_.bytes = 0;
}

}  // namespace thaw::detail
