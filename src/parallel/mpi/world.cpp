#include <cstdlib>
#include <thread>

#include <ATen/Parallel.h>

#include <thaw/parallel/world.h>

#include "parallel/mpi/communicator.h"

namespace thaw::parallel {

World::World(const WorldOptions& options)
    : communicator_(std::make_unique<detail::Communicator>()) {
  const int neighbours = communicator_->local_size;
  if (options.share_cores && neighbours > 1 && !std::getenv("OMP_NUM_THREADS")) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
    at::set_num_threads(std::clamp(cores, 1, at::get_num_threads()));
  }
}

World::~World() = default;

int World::rank() const { return communicator_->rank; }
int World::size() const { return communicator_->size; }
detail::Transport* World::transport() const { return communicator_.get(); }

std::vector<std::string> World::all_gather(std::string_view bytes) const {
  return communicator_->exchange("parallel::World::all_gather", bytes);
}

}  // namespace thaw::parallel
