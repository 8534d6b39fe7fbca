// Running code a second time with the random numbers of its first run.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include <c10/util/FunctionRef.h>

#include "random/stream.h"

namespace thaw::detail {

/// Where each stream and each generator that some code used stood when the code began. Those that
/// only other threads use are not in the recording, so a replay does not disturb them.
class RngRecording {
 public:
  static RngRecording record(c10::function_ref<void()> code);
  /// Runs `code` from the recorded states, then puts every stream back where it is now.
  void replay(c10::function_ref<void()> code) const;
  /// Puts every stream back where it stood when the recording began.
  void rewind() const;
  /// Whether the code drew any number.
  bool has_drawn() const { return has_drawn_; }

  /// Tells this thread's recordings that `stream` is about to be used.
  static void note_use(const std::shared_ptr<RngStream>& stream);

 private:
  struct Entry {
    std::shared_ptr<RngStream> stream;
    GeneratorStates states;
  };

  void add(const std::shared_ptr<RngStream>& stream);
  void add(const at::Generator& generator);
  void add_device(at::Device device);
  /// For a recording without a fork: it leaves the generators of other devices to their threads.
  void replay_on_own_devices(c10::function_ref<void()> code) const;
  /// Nobody can draw again from a generator that only the recording holds.
  void drop_abandoned();

  std::vector<Entry> entries_;  // The first is the stream that was current.
  Generators given_;            // Those that were given to operators, and are still in use.
  GeneratorStates given_states_;
  std::set<size_t> devices_ = {0};  // Those that the code used, among default_generators().
  bool has_drawn_ = false;
};

}  // namespace thaw::detail
