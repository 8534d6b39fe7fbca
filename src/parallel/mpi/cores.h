// Dividing a machine's cores among its ranks.
#pragma once

#include <mpi.h>

namespace thaw::detail {

/// The physical cores that this process may run on, each counted by its part among the ranks of
/// `machine` that may too. At least 1. All of those ranks call it.
int own_share_of_cores(MPI_Comm machine);

}  // namespace thaw::detail
