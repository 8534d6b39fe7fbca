#include "random/recording.h"

#include <algorithm>
#include <mutex>

#include <c10/util/ScopeExit.h>

#include "compat/op_watcher.h"

namespace thaw::detail {
namespace {

thread_local std::vector<RngRecording*> open_recordings;

}  // namespace

RngRecording RngRecording::record(c10::function_ref<void()> code) {
  RngRecording recording;
  recording.add(RngStream::current());
  {
    open_recordings.push_back(&recording);
    const auto stop = c10::make_scope_exit([] { open_recordings.pop_back(); });
    const OpWatcher watcher([&](const Operation& operation) {
      for (const auto& input : operation.inputs) {
        if (input.isGenerator()) recording.add(input.toGenerator());
        if (default_generators().size() == 1) continue;
        if (input.isDevice()) recording.add_device(input.toDevice());
        for_each_tensor(input, [&](const at::Tensor& x) { recording.add_device(x.device()); });
      }
    });
    code();
  }
  recording.drop_abandoned();
  recording.has_drawn_ |=
      !std::ranges::equal(recording.given_states_, get_states(recording.given_), same_state) ||
      !std::ranges::all_of(recording.entries_, [](const Entry& entry) {
        return std::ranges::equal(entry.states, entry.stream->state(), same_state);
      });
  return recording;
}

void RngRecording::replay(c10::function_ref<void()> code) const {
  if (!has_drawn_) return code();
  // Each GPU's backward has its own thread, and all share the default generators.
  static std::recursive_mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  if (entries_.size() == 1 && entries_.front().stream == RngStream::default_stream() &&
      RngStream::current() == RngStream::default_stream()) {
    return replay_on_own_devices(code);
  }
  RngRecording present;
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

void RngRecording::replay_on_own_devices(c10::function_ref<void()> code) const {
  Generators generators = given_;
  GeneratorStates recorded = given_states_;
  for (const size_t device : devices_) {
    generators.push_back(default_generators()[device]);
    recorded.push_back(entries_.front().states[device]);
  }
  const auto put_back = c10::make_scope_exit(
      [&, present = get_states(generators)] { set_states(generators, present); });
  set_states(generators, recorded);
  code();
}

void RngRecording::add_device(at::Device device) {
  if (device.type() == default_generators().back().device().type()) {
    devices_.insert(generator_index("recompute", device));
  }
}

void RngRecording::note_use(const std::shared_ptr<RngStream>& stream) {
  for (auto* recording : open_recordings) recording->add(stream);
}

void RngRecording::add(const std::shared_ptr<RngStream>& stream) {
  if (std::ranges::find(entries_, stream, &Entry::stream) == entries_.end()) {
    entries_.push_back({stream, stream->state()});
  }
}

void RngRecording::add(const at::Generator& generator) {
  const auto is_among = [&](const Generators& known) {
    return std::ranges::find(known, generator) != known.end();
  };
  if (!generator.defined() || is_among(default_generators()) || is_among(given_) ||
      std::ranges::any_of(entries_,
                          [&](const Entry& entry) { return is_among(entry.stream->own()); })) {
    return;
  }
  drop_abandoned();
  given_.push_back(generator);
  given_states_.push_back(get_states({generator}).front());
}

void RngRecording::drop_abandoned() {
  for (auto i = std::ssize(given_); i-- > 0;) {
    if (!is_last_handle(given_[i])) continue;
    has_drawn_ = has_drawn_ || !same_state(given_states_[i], get_states({given_[i]}).front());
    given_.erase(given_.begin() + i);
    given_states_.erase(given_states_.begin() + i);
  }
}

void RngRecording::rewind() const {
  for (const auto& [stream, states] : entries_) stream->restart(stream->seed(), states);
  set_states(given_, given_states_);
}

}  // namespace thaw::detail
