#include "random/stream.h"

#include <algorithm>
#include <mutex>

#define XXH_INLINE_ALL
#include <ATen/ops/rand.h>
#include <xxhash.h>

#include <thaw/random/tracker.h>

namespace thaw::detail {
namespace {

struct OpenForks {
  std::mutex mutex;  // Also guards the state of every stream while it is read, set or moved.
  std::vector<std::shared_ptr<RngStream>> streams{RngStream::default_stream()};
};

OpenForks& open_forks() {
  static OpenForks forks;
  return forks;
}

}  // namespace

/// While it lives, a stream's state is in the stream's own generators even if it is current.
class RngStream::Parked {
 public:
  explicit Parked(RngStream& stream)
      : lock_(open_forks().mutex),
        moved_(open_forks().streams.back().get() == &stream ? &stream : nullptr) {
    if (moved_) moved_->move_out();
  }
  ~Parked() {
    if (moved_) moved_->move_in();
  }

 private:
  std::lock_guard<std::mutex> lock_;
  RngStream* moved_;
};

const std::shared_ptr<RngStream>& RngStream::default_stream() {
  static const auto stream = std::make_shared<RngStream>(0);
  return stream;
}

std::shared_ptr<RngStream> RngStream::current() {
  const std::lock_guard lock(open_forks().mutex);
  return open_forks().streams.back();
}

void RngStream::enter(const std::shared_ptr<RngStream>& stream) {
  auto& [mutex, streams] = open_forks();
  const std::lock_guard lock(mutex);
  streams.back()->move_out();
  streams.push_back(stream);
  stream->move_in();
}

void RngStream::leave(const RngStream& stream) {
  auto& [mutex, streams] = open_forks();
  const std::lock_guard lock(mutex);
  streams.back()->move_out();
  // Forks on the heap can end in any order.
  const auto latest = std::find_if(streams.rbegin(), streams.rend(),
                                   [&](const auto& open) { return open.get() == &stream; });
  streams.erase(std::prev(latest.base()));
  streams.back()->move_in();
}

const Generators& RngStream::live() const {
  return current().get() == this ? default_generators() : own_;
}

GeneratorStates RngStream::state() {
  const Parked parked(*this);
  return get_states(own_);
}

void RngStream::restart(uint64_t seed, const GeneratorStates& states) {
  const Parked parked(*this);
  seed_ = seed;
  seed_generators(own_, seed);
  if (!states.empty()) set_states(own_, states);
}

// The user may hold `own_` and draw from it during the stream's fork. Left as it was, it would
// repeat the numbers of the fork, so it runs on a side sequence that is seeded from the state.
void RngStream::move_in() {
  const auto states = get_states(own_);
  set_states(default_generators(), states);
  for (size_t i = 0; i < own_.size(); ++i) {
    seed_generators({own_[i]}, XXH64(states[i].const_data_ptr(), states[i].nbytes(), 0));
  }
  side_start_ = get_states(own_);
}

void RngStream::move_out() {
  const auto side_end = get_states(own_);
  set_states(own_, get_states(default_generators()));
  for (size_t i = 0; i < side_start_.size(); ++i) {
    // A side sequence that was used must not come again, so the state that seeds it moves on.
    if (!same_state(side_start_[i], side_end[i])) at::rand({1}, own_[i], own_[i].device());
  }
}

}  // namespace thaw::detail

namespace thaw {

RngFork::RngFork(std::shared_ptr<detail::RngStream> stream) : stream_(std::move(stream)) {
  if (stream_) detail::RngStream::enter(stream_);
}

RngFork::~RngFork() {
  if (stream_) detail::RngStream::leave(*stream_);
}

}  // namespace thaw
