#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <thaw/random/state.h>

#include "random/generators.h"

namespace thaw {

RngState RngState::capture() { return RngState(detail::get_states(detail::default_generators())); }

void RngState::restore() const { detail::set_states(detail::default_generators(), states_); }

StateDict RngState::state_dict() const {
  StateDict saved;
  detail::write_states(states_, "", saved);
  return saved;
}

RngState RngState::from_state_dict(const StateDict& states) {
  return RngState(detail::read_states("RngState::from_state_dict", states, ""));
}

bool RngState::operator==(const RngState& other) const {
  return std::ranges::equal(states_, other.states_, detail::same_state);
}

uint64_t derive_seed(uint64_t seed, std::string_view name, int64_t rank) {
  const std::string text =
      std::to_string(seed) + "/" + std::to_string(rank) + "/" + std::string(name);
  return XXH64(text.data(), text.size(), 0);
}

}  // namespace thaw
