#include "random/tape.h"

#include <algorithm>

#include <c10/util/ScopeExit.h>

#include "core/op_watcher.h"

namespace thaw::detail {
namespace {

thread_local std::vector<RngTape*> recording_tapes;

}  // namespace

RngTape RngTape::record(c10::function_ref<void()> code) {
  RngTape tape;
  tape.add(RngStream::current());
  {
    recording_tapes.push_back(&tape);
    const auto stop = c10::make_scope_exit([] { recording_tapes.pop_back(); });
    const OpWatcher watcher([&](const Operation& operation) {
      for (const auto& input : operation.inputs) {
        if (input.isGenerator()) tape.add(input.toGenerator());
      }
    });
    code();
  }
  tape.has_drawn_ = !std::ranges::equal(tape.given_states_, get_states(tape.given_), same_state) ||
                    !std::ranges::all_of(tape.entries_, [](const Entry& entry) {
                      return std::ranges::equal(entry.states, entry.stream->state(), same_state);
                    });
  return tape;
}

void RngTape::replay(c10::function_ref<void()> code) const {
  if (!has_drawn_) return code();
  RngTape present;
  // On a GPU this is autograd's thread, and the one that waits for it may have a fork open.
  RngStream::enter(&present, entries_.front().stream, /*exclusive=*/false);
  const auto put_back = c10::make_scope_exit([&] {
    present.rewind();
    RngStream::leave(&present);
  });
  for (const auto& entry : entries_) present.add(entry.stream);
  for (const auto& generator : given_) present.add(generator);
  rewind();
  code();
}

void RngTape::note_use(const std::shared_ptr<RngStream>& stream) {
  for (auto* tape : recording_tapes) tape->add(stream);
}

void RngTape::add(const std::shared_ptr<RngStream>& stream) {
  if (std::ranges::find(entries_, stream, &Entry::stream) == entries_.end()) {
    entries_.push_back({stream, stream->state()});
  }
}

void RngTape::add(const at::Generator& generator) {
  const auto is_among = [&](const Generators& known) {
    return std::ranges::find(known, generator) != known.end();
  };
  if (!generator.defined() || is_among(default_generators()) || is_among(given_) ||
      std::ranges::any_of(entries_,
                          [&](const Entry& entry) { return is_among(entry.stream->own()); })) {
    return;
  }
  given_.push_back(generator);
  given_states_.push_back(get_states({generator}).front());
}

void RngTape::rewind() const {
  for (const auto& [stream, states] : entries_) stream->restart(stream->seed(), states);
  set_states(given_, given_states_);
}

}  // namespace thaw::detail
