#include "core/launcher.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>

#include <dlfcn.h>

namespace thaw::detail {
namespace {

/// False in a program without MPI.
bool mpi_says(const char* question) {
  int answer = 0;
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, question));
  return ask != nullptr && ask(&answer) == 0 && answer != 0;
}

/// The first of these environment variables that is set, or 0.
int first_number_of(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (const char* value = std::getenv(name)) {
      return static_cast<int>(std::strtol(value, nullptr, 10));
    }
  }
  return 0;
}

}  // namespace

int launched_size() {
  return std::max(first_number_of({"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}), 1);
}

bool has_launcher() {
  return launched_size() > 1 ||
         std::ranges::any_of(std::array{"PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

int least_launched() { return std::max(launched_size(), first_number_of({"PMIX_RANK"}) + 1); }

int launched_rank() {
  if (!mpi_says("MPI_Initialized")) return 0;
  return first_number_of({"PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"});
}

bool is_one_of_several_ranks() {
  return least_launched() > 1 && mpi_says("MPI_Initialized") && !mpi_says("MPI_Finalized");
}

}  // namespace thaw::detail
