// A pair of accelerators for machines that have none. Loading this library adds them to libtorch.
//
// They compute with the CPU's kernels, but are as strict as a GPU: they refuse operands from
// another device, have their own generators and threads of autograd, and note whatever a GPU would
// make the host wait for.
#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace thaw::testing::simulated {

/// What has waited since the last call: a read of a value, an operator whose result's shape depends
/// on values, any copy to the host, and a copy from it that blocks or is not from pinned memory.
/// With SIMULATED_WAITS set, a process writes what is left to that file as it ends.
std::vector<std::string> take_waits();

void note_wait(std::string what);
bool is_pinned(const void* memory);

}  // namespace thaw::testing::simulated
#pragma GCC visibility pop
