#include "train/checkpoint/other_ranks.h"

#include <atomic>

namespace thaw::detail {
namespace {

std::atomic<bool> other_ranks_exist = false;

}  // namespace

void set_has_other_ranks(bool has_others) { other_ranks_exist = has_others; }
bool has_other_ranks() { return other_ranks_exist; }

}  // namespace thaw::detail
