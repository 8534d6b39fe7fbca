#include <cstdlib>
#include <cstring>
#include <thread>

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <thaw/parallel/world.h>

#include "parallel/communicator.h"
#include "train/checkpoint/other_ranks.h"

namespace thaw::parallel {

World::World(const WorldOptions& options)
    : communicator_(std::make_unique<detail::Communicator>()) {
  detail::set_has_other_ranks(size() > 1);
  const int neighbours = communicator_->local_size();
  if (options.share_cores && neighbours > 1 && !std::getenv("OMP_NUM_THREADS")) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
    at::set_num_threads(std::clamp(cores, 1, at::get_num_threads()));
  }
}

World::~World() { detail::set_has_other_ranks(false); }

int World::rank() const { return communicator_->rank(); }
int World::size() const { return communicator_->size(); }
int World::local_rank() const { return communicator_->local_rank(); }

void World::note_share(size_t examples) const {
  if (at::GradMode::is_enabled() && examples % size() != 0) shared_unevenly_ = true;
}

double World::mean(double value, double weight) const {
  constexpr auto caller = "parallel::World::mean";
  double pair[] = {value, weight};
  std::vector<double> values;
  std::vector<double> weights;
  for (const auto& bytes :
       communicator_->meet(caller, {reinterpret_cast<char*>(pair), sizeof(pair)})) {
    std::memcpy(pair, bytes.data(), sizeof(pair));
    values.push_back(pair[0]);
    weights.push_back(pair[1]);
  }
  const auto shares = detail::normalize_weights(caller, weights);
  double mean = 0;
  for (size_t rank = 0; rank < values.size(); ++rank) {
    if (shares[rank] > 0) mean += shares[rank] * values[rank];
  }
  return mean;
}

std::vector<std::string> World::all_gather(std::string_view bytes) const {
  return communicator_->meet("parallel::World::all_gather", bytes);
}

}  // namespace thaw::parallel
