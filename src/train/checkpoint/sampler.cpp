#include <numeric>
#include <random>

#include <torch/serialize/archive.h>

#include <thaw/random/state.h>
#include <thaw/train/sampler.h>

#include "core/messages.h"

namespace thaw {
namespace {

void check_batch_size(std::string_view caller, size_t batch_size) {
  if (static_cast<int64_t>(batch_size) < 1) {
    detail::fail(caller, "the batch size is ", static_cast<int64_t>(batch_size),
                 "; it must be at least 1.");
  }
}

void check_data_position(std::string_view caller, DataPosition position, size_t size) {
  if (position.epoch < 0 || position.offset < 0 || position.offset > static_cast<int64_t>(size)) {
    detail::fail(caller, "epoch ", position.epoch, ", offset ", position.offset,
                 " is not a position in ", static_cast<int64_t>(size), " examples.");
  }
}

}  // namespace

ShuffleSampler::ShuffleSampler(size_t size, const ShuffleSamplerOptions& options)
    : size_(size), seed_(options.seed), drop_last_(options.drop_last), position_(options.start) {
  check_data_position("ShuffleSampler", position_, size_);
}

std::vector<size_t> ShuffleSampler::batch(int64_t step, size_t batch_size) {
  constexpr auto caller = "ShuffleSampler::batch";
  check_batch_size(caller, batch_size);
  if (step < 0) detail::fail(caller, "the step is ", step, "; it must not be negative.");
  const int64_t steps = steps_per_epoch(batch_size);
  if (steps == 0) detail::fail(caller, size_, " examples make no batch of ", batch_size, ".");
  seek({.epoch = step / steps, .offset = step % steps * static_cast<int64_t>(batch_size)});
  return *next(batch_size);
}

int64_t ShuffleSampler::steps_per_epoch(size_t batch_size) const {
  check_batch_size("ShuffleSampler::steps_per_epoch", batch_size);
  return static_cast<int64_t>((size_ + (drop_last_ ? 0 : batch_size - 1)) / batch_size);
}

void ShuffleSampler::seek(DataPosition position) {
  check_data_position("ShuffleSampler::seek", position, size_);
  if (position.epoch != position_.epoch) order_.clear();
  position_ = position;
  begun_ = false;
}

void ShuffleSampler::reset(std::optional<size_t> new_size) {
  const auto start = begun_ ? DataPosition{.epoch = position_.epoch + 1} : position_;
  check_data_position("ShuffleSampler::reset", start, new_size.value_or(size_));
  size_ = new_size.value_or(size_);
  seek(start);
}

std::optional<std::vector<size_t>> ShuffleSampler::next(size_t batch_size) {
  check_batch_size("ShuffleSampler::next", batch_size);
  begun_ = true;
  const size_t left = size_ - position_.offset;
  if (left < (drop_last_ ? batch_size : 1)) return std::nullopt;
  if (order_.size() != size_) shuffle();
  const auto first = order_.begin() + position_.offset;
  position_.offset += static_cast<int64_t>(std::min(left, batch_size));
  return std::vector(first, order_.begin() + position_.offset);
}

// The standard fixes the numbers of mt19937_64, but not what std::shuffle does with them.
void ShuffleSampler::shuffle() {
  order_.resize(size_);
  std::iota(order_.begin(), order_.end(), size_t{0});
  std::mt19937_64 engine(derive_seed(seed_, "epoch " + std::to_string(position_.epoch)));
  for (size_t left = size_; left > 1; --left) std::swap(order_[left - 1], order_[engine() % left]);
}

void ShuffleSampler::save(torch::serialize::OutputArchive& archive) const {
  archive.write("size", c10::IValue(static_cast<int64_t>(size_)));
  archive.write("seed", c10::IValue(static_cast<int64_t>(seed_)));
  archive.write("epoch", c10::IValue(position_.epoch));
  archive.write("offset", c10::IValue(position_.offset));
}

void ShuffleSampler::load(torch::serialize::InputArchive& archive) {
  constexpr auto caller = "ShuffleSampler::load";
  const auto read = [&](const char* key) {
    c10::IValue value;
    if (!archive.try_read(key, value) || !value.isInt()) {
      detail::fail(caller, "the archive has no number ", detail::quote(key), ".");
    }
    return value.toInt();
  };
  const ShuffleSamplerOptions options{.seed = static_cast<uint64_t>(read("seed")),
                                      .start = {read("epoch"), read("offset")},
                                      .drop_last = drop_last_};
  if (read("size") != static_cast<int64_t>(size_)) {
    detail::fail(caller, "the archive is of a sampler for ", read("size"),
                 " examples, and this one has ", size_, ".");
  }
  *this = ShuffleSampler(size_, options);
}

}  // namespace thaw
