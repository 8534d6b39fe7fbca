#include "kernels/instruction_sets.h"

// clang-format off
#include "kernels/targets.h"
#include <hwy/targets.h>
// clang-format on

namespace thaw::kernels {

void for_each_instruction_set(const std::function<void(std::string_view)>& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    body(hwy::TargetName(target));
  }
}

}  // namespace thaw::kernels
