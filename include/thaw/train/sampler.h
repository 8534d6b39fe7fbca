// A data order that depends only on the seed and the epoch, so that a run can resume anywhere.
//
// A sampler uses none of libtorch's generators. One thread at a time may use it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <torch/data/samplers/base.h>

#include <thaw/core/api.h>

namespace thaw {

struct DataPosition {
  int64_t epoch = 0;
  int64_t offset = 0;  ///< The examples of this epoch that are already done.

  bool operator==(const DataPosition&) const = default;
};

struct ShuffleSamplerOptions {
  uint64_t seed = 0;
  DataPosition start = {};  ///< Where the first batch begins.
  bool drop_last = false;   ///< Leave out an epoch's last batch if it is short.
};

/// Visits 0 ... size - 1 once an epoch. Give it to torch::data::make_data_loader, where each pass
/// over the loader is the next epoch, or ask it for the batch of a step.
class THAW_API ShuffleSampler : public torch::data::samplers::Sampler<> {
 public:
  explicit ShuffleSampler(size_t size, const ShuffleSamplerOptions& options = {});

  /// The examples of a step, counted from 0 over all epochs. Leaves the sampler just after them.
  std::vector<size_t> batch(int64_t step, size_t batch_size);
  int64_t steps_per_epoch(size_t batch_size) const;

  /// Where the next batch begins. A data loader that prefetches is ahead of the training loop.
  DataPosition position() const { return position_; }
  void seek(DataPosition position);

  /// Begins the next epoch, unless nothing was asked for since construction, seek() or reset().
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  /// Empty at the end of the epoch.
  std::optional<std::vector<size_t>> next(size_t batch_size) override;

  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 private:
  void shuffle();

  size_t size_;
  uint64_t seed_;
  bool drop_last_;
  DataPosition position_;
  bool begun_ = false;
  std::vector<size_t> order_;  // Of the current epoch; empty until it is needed.
};

}  // namespace thaw
