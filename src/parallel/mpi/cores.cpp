#include "parallel/mpi/cores.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <sched.h>

namespace thaw::detail {
namespace {

/// The same for the hardware threads of one core.
std::string core_of(int processor) {
  std::string name = std::to_string(processor);
  std::ifstream("/sys/devices/system/cpu/cpu" + name + "/topology/thread_siblings_list") >> name;
  return name;
}

}  // namespace

int own_share_of_cores(MPI_Comm machine) {
  int rank = 0, size = 1;
  MPI_Comm_rank(machine, &rank);
  MPI_Comm_size(machine, &size);
  cpu_set_t own{};
  sched_getaffinity(0, sizeof(own), &own);
  std::vector<cpu_set_t> all(size);
  MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, machine);

  std::map<std::string, std::set<int>> users;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    std::set<int> here;
    for (int other = 0; other < size; ++other) {
      if (CPU_ISSET(processor, &all[other])) here.insert(other);
    }
    if (!here.empty()) users[core_of(processor)].merge(here);
  }
  double share = 1e-6;  // Thirds must add up.
  for (const auto& [_, ranks] : users) {
    if (ranks.contains(rank)) share += 1 / static_cast<double>(ranks.size());
  }
  return std::max(static_cast<int>(share), 1);
}

}  // namespace thaw::detail
