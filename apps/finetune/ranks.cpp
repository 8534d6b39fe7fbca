#include "ranks.h"

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include <ATen/DeviceAccelerator.h>
#include <nlohmann/json.hpp>

#include <thaw/parallel/world.h>

#include "core/launcher.h"
#include "core/messages.h"

namespace finetune {

std::unique_ptr<thaw::Ranks> join_ranks() {
  const int launched = thaw::launched_processes();
#ifdef FINETUNE_HAS_MPI
  if (!thaw::detail::has_launcher()) return std::make_unique<thaw::OneProcess>();
  auto world = std::make_unique<thaw::parallel::World>();
  if (world->size() >= launched) return world;
  const std::string cause = "they cannot reach each other; use the mpiexec of this build's MPI";
#else
  if (launched == 1) return std::make_unique<thaw::OneProcess>();
  const std::string cause = "this build has no MPI; run it without mpiexec";
#endif
  throw std::runtime_error(std::to_string(launched) + " processes were started, but " + cause);
}

c10::Device own_device(const thaw::Ranks& ranks, c10::Device device) {
  if (device.has_index() || at::getAccelerator() != device.type()) return device;
  const int devices = std::max<int>(1, at::accelerator::deviceCount());
  return {device.type(), static_cast<c10::DeviceIndex>(ranks.local_rank() % devices)};
}

void check_same_settings(const thaw::Ranks& ranks, const Arguments& arguments, Settings settings) {
  const auto& every = arguments.checkpoint_every;  // All save together.
  settings["--checkpoint-every"] = every ? std::to_string(*every) : "not given";
  const auto all = ranks.all_gather(nlohmann::json(settings).dump());
  const auto read = [&](int rank) { return nlohmann::json::parse(all[rank]).get<Settings>(); };
  for (int rank = 1; rank < ranks.size(); ++rank) {
    const std::string changes = list_changes(read(0), read(rank), ", and there ");
    if (changes.empty()) continue;
    throw std::runtime_error("the data or the settings differ on rank " + std::to_string(rank) +
                             ":" + changes);
  }
}

void report_failure(const thaw::Ranks& ranks, const std::string& cause) {
  if (const auto first = ranks.give_up(cause)) {
    std::cerr << "thaw-finetune: " + thaw::detail::printable(*first, "\n") + "\n";
  }
}

}  // namespace finetune
