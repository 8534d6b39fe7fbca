#include "freeze/cache/store.h"

#include "compat/tensor.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

/// With the bookkeeping, which outweighs the values where rows are short.
int64_t bytes_of(const Piece& piece) {
  return static_cast<int64_t>(piece.values.nbytes() + 4 * sizeof(Piece) + tensor_overhead);
}

}  // namespace

at::Tensor RowStore::find(int64_t id, uint64_t place, uint64_t key) const {
  const auto row = rows_.find(id);
  if (row == rows_.end()) return {};
  const auto found = row->second.find(place);
  return found != row->second.end() && found->second.key == key ? found->second.values
                                                                : at::Tensor();
}

bool RowStore::offer(int64_t id, const std::vector<Piece>& pieces) {
  auto& row = rows_[id];
  bool has_changed = false;
  int64_t bytes = 0;
  for (const auto& piece : pieces) {
    bytes += bytes_of(piece);
    const auto old = row.extract(piece.place);
    if (!old) continue;
    has_changed = has_changed || old.mapped().key != piece.key;
    stats_.bytes -= bytes_of(old.mapped());
  }
  if (bytes <= options_.max_bytes - stats_.bytes) {
    for (const auto& [place, key, values] : pieces) {
      // A view would keep its whole batch alive.
      row[place] = {place, key,
                    values.to(options_.device.value_or(values.device()), values.scalar_type(),
                              /*non_blocking=*/false, /*copy=*/true)};
    }
    stats_.bytes += bytes;
  } else if (!std::exchange(said_full_, true)) {
    log(LogLevel::info, "FrozenCache: full at ", with_commas(stats_.examples), " examples (",
        with_commas(stats_.bytes), " bytes). The rest are computed each time.");
  }
  if (row.empty()) rows_.erase(id);
  stats_.examples = std::ssize(rows_);
  return has_changed;
}

void RowStore::clear() {
  rows_.clear();
  stats_.examples = 0;
  stats_.bytes = 0;
}

}  // namespace thaw::detail
