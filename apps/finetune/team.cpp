#include "team.h"

#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "core/messages.h"

namespace finetune {

namespace {

/// As the launchers of MPICH and of Open MPI tell it.
std::string launched_processes() {
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (const char* value = std::getenv(name)) return value;
  }
  return "1";
}

}  // namespace

std::string cause_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const thaw::Error*>(&error)) return std::string(own->cause());
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "there is not enough memory.";
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error ? torch_error->what_without_backtrace() : error.what();
}

void Team::report_failure(const std::string& message) const {
  std::cerr << "thaw-finetune: " + thaw::detail::printable(message, "\n") + "\n";
}

std::unique_ptr<Team> join_team() {
  const auto launched = launched_processes();
  if (launched == "1") return std::make_unique<Team>();
#ifdef FINETUNE_HAS_MPI
  auto team = join_mpi_team();
  if (std::to_string(team->size()) == launched) return team;
  const std::string cause = "they cannot reach each other; use the mpiexec of this build's MPI";
#else
  const std::string cause = "this build has no MPI; run it without mpiexec";
#endif
  throw std::runtime_error(launched + " processes were started, but " + cause);
}

}  // namespace finetune
