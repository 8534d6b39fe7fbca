#include "random/stream.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#define XXH_INLINE_ALL
#include <ATen/ops/rand.h>
#include <c10/util/ScopeExit.h>
#include <xxhash.h>

#include <thaw/random/tracker.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

struct OpenFork {
  const void* identity;
  std::shared_ptr<RngStream> stream;
  std::thread::id excludes_all_but;  // No thread's, if it excludes none.
};

struct OpenForks {
  RngStream& current() const { return *open.back().stream; }

  bool is_taken() const {
    return std::ranges::any_of(open, [](const OpenFork& fork) {
      return fork.excludes_all_but != std::thread::id() &&
             fork.excludes_all_but != std::this_thread::get_id();
    });
  }

  std::mutex mutex;  // Also guards the state of every stream while it is read, set or moved.
  std::condition_variable closing;
  uint64_t closed = 0;
  std::vector<OpenFork> open{{nullptr, RngStream::default_stream()}};
};

OpenForks& open_forks() {
  static OpenForks forks;
  return forks;
}

}  // namespace

const std::shared_ptr<RngStream>& RngStream::default_stream() {
  static const auto stream = std::make_shared<RngStream>(0);
  return stream;
}

std::shared_ptr<RngStream> RngStream::current() {
  const std::lock_guard lock(open_forks().mutex);
  return open_forks().open.back().stream;
}

void RngStream::enter(const void* fork, const std::shared_ptr<RngStream>& stream, bool exclusive) {
  // Waiting for good would hang a program whose other thread waits for this one.
  constexpr std::chrono::seconds patience(10);
  OpenForks& forks = open_forks();
  std::unique_lock lock(forks.mutex);
  while (exclusive && forks.is_taken()) {
    const uint64_t before = forks.closed;
    if (forks.closing.wait_for(lock, patience, [&] { return forks.closed != before; })) continue;
    fail("RngTracker::fork", "another thread has kept a fork open for ", patience.count(),
         " seconds, and threads share the default generators. Draw from the stream through rand, ",
         "randn or generator instead.");
  }
  forks.current().move_out();
  forks.open.push_back({fork, stream, exclusive ? std::this_thread::get_id() : std::thread::id()});
  stream->move_in();
}

void RngStream::leave(const void* fork) {
  OpenForks& forks = open_forks();
  const std::lock_guard lock(forks.mutex);
  // Forks on the heap can end in any order.
  const auto closing = std::ranges::find(forks.open, fork, &OpenFork::identity);
  const bool is_innermost = std::next(closing) == forks.open.end();
  if (is_innermost) forks.current().move_out();
  forks.open.erase(closing);
  if (is_innermost) forks.current().move_in();
  ++forks.closed;
  forks.closing.notify_all();
}

const Generators& RngStream::live() const {
  return current().get() == this ? default_generators() : own_;
}

GeneratorStates RngStream::state() const {
  const std::lock_guard lock(open_forks().mutex);
  if (&open_forks().current() != this) return get_states(own_);
  const Generators spare = new_generators(0);
  settle_into(spare);
  return get_states(spare);
}

void RngStream::restart(uint64_t seed, const GeneratorStates& states) {
  const std::lock_guard lock(open_forks().mutex);
  const bool is_current = &open_forks().current() == this;
  if (is_current) move_out();
  const auto move_back = c10::make_scope_exit([&] {
    if (is_current) move_in();
  });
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

void RngStream::move_out() { settle_into(own_); }

void RngStream::settle_into(const Generators& target) const {
  const auto side_end = get_states(own_);
  set_states(target, get_states(default_generators()));
  for (size_t i = 0; i < side_start_.size(); ++i) {
    // A side sequence that was used must not come again, so the state that seeds it moves on.
    if (!same_state(side_start_[i], side_end[i])) at::rand({1}, target[i], target[i].device());
  }
}

}  // namespace thaw::detail

namespace thaw {

RngFork::RngFork(const std::shared_ptr<detail::RngStream>& stream) : is_open_(stream != nullptr) {
  if (is_open_) detail::RngStream::enter(this, stream, /*exclusive=*/true);
}

RngFork::~RngFork() {
  if (is_open_) detail::RngStream::leave(this);
}

}  // namespace thaw
