#include "random/tape.h"

#include <algorithm>

#include <c10/util/ScopeExit.h>

#include <thaw/random/tracker.h>

namespace thaw::detail {
namespace {

thread_local std::vector<RngTape*> recording_tapes;
thread_local std::vector<std::weak_ptr<RngStream>> lent_streams;

}  // namespace

RngTape RngTape::record(c10::function_ref<void()> code) {
  RngTape tape;
  tape.add(RngStream::current());
  for (const auto& lent : lent_streams) {
    if (const auto stream = lent.lock()) tape.add(stream);
  }
  recording_tapes.push_back(&tape);
  const auto stop = c10::make_scope_exit([] { recording_tapes.pop_back(); });
  code();
  return tape;
}

void RngTape::replay(c10::function_ref<void()> code) const {
  const RngFork fork(entries_.front().stream);
  RngTape present;
  for (const auto& entry : entries_) present.add(entry.stream);
  const auto put_back = c10::make_scope_exit([&] { present.rewind(); });
  rewind();
  code();
}

void RngTape::note_use(const std::shared_ptr<RngStream>& stream) {
  for (auto* tape : recording_tapes) tape->add(stream);
}

void RngTape::note_loan(const std::shared_ptr<RngStream>& stream) {
  std::erase_if(lent_streams,
                [&](const auto& lent) { return lent.expired() || lent.lock() == stream; });
  lent_streams.push_back(stream);
}

void RngTape::add(const std::shared_ptr<RngStream>& stream) {
  if (std::ranges::find(entries_, stream, &Entry::stream) == entries_.end()) {
    entries_.push_back({stream, stream->state()});
  }
}

void RngTape::rewind() const {
  for (const auto& [stream, states] : entries_) stream->restart(stream->seed(), states);
}

}  // namespace thaw::detail
