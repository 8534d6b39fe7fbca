#pragma once

#include "parallel/launch.h"
#include "train/checkpoint/transport.h"

namespace thaw::testing {

/// A world that counts its sums. It makes out that each rank has a machine of its own.
class CountingRanks final : public Ranks, detail::Transport {
 public:
  CountingRanks() {
    Transport::rank = real_.rank;
    Transport::size = real_.size;
    serves_any_thread = real_.serves_any_thread;
  }

  int rank() const override { return real_.rank; }
  int size() const override { return real_.size; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    return shared_world().all_gather(bytes);
  }

  mutable std::atomic<int> sums = 0, sums_on_device = 0, sums_of_pageable = 0;
  size_t exchanged_bytes = 0;

 private:
  Transport* transport() const override { return const_cast<CountingRanks*>(this); }
  std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) override {
    exchanged_bytes += bytes.size();
    return real_.exchange(caller, bytes);
  }
  std::optional<std::string> give_up(std::string_view cause) override {
    return real_.give_up(cause);
  }
  void transfer(c10::function_ref<void()> moves) const override { real_.transfer(moves); }
  void broadcast(const torch::Tensor& flat) const override { real_.broadcast(flat); }
  bool takes(torch::Device device) const override { return real_.takes(device); }
  void sum(const torch::Tensor& flat) const override {
    real_.sum(flat);
    sums_on_device += flat.is_cpu() ? 0 : 1;
    sums_of_pageable += flat.is_cpu() && !flat.is_pinned() ? 1 : 0;
    ++sums;
  }

  Transport& real_ = *Transport::of(shared_world());
};

}  // namespace thaw::testing
