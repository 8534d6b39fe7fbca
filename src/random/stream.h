// A stream, and how forks move streams into and out of the default generators.
//
// At any time one stream is *current*: its state lives in the default generators, and every other
// stream's lives in generators of its own. Outside all forks the current one is the default stream.
// A state is only ever moved, never copied, so no nesting of forks can repeat or lose a number.
#pragma once

#include <memory>

#include "random/generators.h"

namespace thaw::detail {

class RngStream {
 public:
  explicit RngStream(uint64_t seed) : seed_(seed), own_(new_generators(seed)) {}

  /// What the default generators hold outside all forks.
  static const std::shared_ptr<RngStream>& default_stream();
  static std::shared_ptr<RngStream> current();
  /// Makes `stream` current until `fork` leaves. If another thread has a fork open, a fork that is
  /// `exclusive` waits for its end.
  static void enter(const void* fork, const std::shared_ptr<RngStream>& stream, bool exclusive);
  static void leave(const void* fork);

  uint64_t seed() const { return seed_; }
  const Generators& own() const { return own_; }
  /// The generators that hold the stream's state at this moment.
  const Generators& live() const;

  /// Where it would stand if its fork ended now.
  GeneratorStates state() const;
  /// Starts over from `seed`, then takes those of `states` that are defined.
  void restart(uint64_t seed, const GeneratorStates& states = {});

 private:
  void move_in();
  void move_out();
  /// Gives `target` the state that the default generators hold for this stream.
  void settle_into(const Generators& target) const;

  uint64_t seed_;
  Generators own_;
  GeneratorStates side_start_;  // What move_in() left in `own_`.
};

}  // namespace thaw::detail
