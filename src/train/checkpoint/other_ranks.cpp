#include "train/checkpoint/other_ranks.h"

#include <atomic>

namespace thaw::detail {
namespace {

std::atomic<bool> other_ranks_noted = false;

}  // namespace

void note_other_ranks() { other_ranks_noted = true; }
bool take_note_of_other_ranks() { return other_ranks_noted.exchange(false); }

}  // namespace thaw::detail
