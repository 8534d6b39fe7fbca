#include "hooks/replay.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace thaw::detail {

/// Where this thread is in a recording.
struct HookRecording::Head {
  Head(HookRecording* recorded, const HookRecording* replayed)
      : recorded(recorded), replayed(replayed) {}
  ~Head() { head = outer; }
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;

  HookRecording* recorded;
  const HookRecording* replayed;
  std::map<const void*, size_t> positions;
  Head* outer = std::exchange(head, this);
};

thread_local HookRecording::Head* HookRecording::head = nullptr;

bool is_replaying() {
  return HookRecording::head != nullptr && HookRecording::head->replayed != nullptr;
}
bool is_recording() {
  return HookRecording::head != nullptr && HookRecording::head->recorded != nullptr;
}

HookRecording HookRecording::record(c10::function_ref<void()> code) {
  HookRecording recording;
  {
    const Head place(&recording, nullptr);
    code();
  }
  return recording;
}

void HookRecording::replay(c10::function_ref<void()> code) const {
  const Head replaying(nullptr, this);
  code();
}

std::shared_ptr<void> HookRecording::remember_any(const void* key,
                                                  c10::function_ref<std::shared_ptr<void>()> make) {
  if (is_replaying()) {
    const auto events = head->replayed->events_.find(key);
    if (events == head->replayed->events_.end()) return nullptr;
    const size_t position = head->positions[key]++;
    return position < events->second.size() ? events->second[position] : nullptr;
  }
  auto made = make();
  if (is_recording() && !is_looking()) head->recorded->events_[key].push_back(made);
  return made;
}

std::shared_ptr<const Hooks> HookRecording::hooks_for_call(const HookList& list,
                                                           std::shared_ptr<const Hooks> present) {
  if (head == nullptr) return present;
  const auto replacing = remember<Hooks>(&list, [&] {
    // Only these are kept. A probe holds the graph, which holds the recording.
    auto kept = std::make_shared<Hooks>();
    std::ranges::copy_if(*present, std::back_inserter(*kept), &Hook::replaces);
    interest_for_call(list, *present);
    return kept;
  });
  if (!is_replaying()) return present;
  return replacing ? replacing : std::make_shared<Hooks>();
}

Interest HookRecording::interest_for_call(const HookList& list, const Hooks& present) {
  if (is_replaying()) {
    const auto found = head->replayed->interests_.find(&list);
    return found == head->replayed->interests_.end() ? Interest::none : found->second;
  }
  Interest interest = Interest::none;
  for (const auto& hook : present) interest = std::max(interest, hook->interest());
  if (is_recording() && !present.empty() &&
      head->recorded->interests_.emplace(&list, interest).second) {
    const auto pin = [weak = present.front()->list](int change) {
      if (const auto alive = weak.lock()) alive->count_pins(change);
    };
    pin(1);
    head->recorded->pins_.emplace_back(nullptr, [pin](void* /*nothing*/) { pin(-1); });
  }
  return interest;
}

}  // namespace thaw::detail
