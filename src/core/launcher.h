// What mpiexec or srun says of this process, for code that does not link MPI. It knows MPICH, Open
// MPI and Slurm.
#pragma once

#include <thaw/core/api.h>

namespace thaw::detail {

/// Whether one has started it for MPI, even alone. Under PMIx nothing says how many there are.
THAW_API bool has_launcher();
/// The least number of processes that the launcher can have started.
int least_launched();

/// How many processes were launched together with this one, itself included.
int launched_size();

/// Processes that were launched together but have not started MPI have a run each, and are all 0.
int launched_rank();

/// Whether it has others to work with: from the start of MPI to its end.
bool is_one_of_several_ranks();

}  // namespace thaw::detail
