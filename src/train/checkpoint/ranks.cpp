#include <algorithm>
#include <cmath>

#include <ATen/core/grad_mode.h>

#include <thaw/train/ranks.h>

#include "core/launcher.h"
#include "core/messages.h"
#include "train/checkpoint/transport.h"

namespace thaw {

int Ranks::local_rank() const { return transport() ? transport()->local_rank : rank(); }

std::pair<size_t, size_t> Ranks::own_part(size_t examples) const {
  const size_t each = examples / size(), rest = examples % size(), own = rank();
  if (transport() && at::GradMode::is_enabled() && rest != 0) transport()->shared_unevenly = true;
  return {own * each + std::min(own, rest), (own + 1) * each + std::min(own + 1, rest)};
}

std::vector<std::string> Ranks::exchange(std::string_view caller, std::string_view bytes) const {
  return transport() ? transport()->exchange(caller, bytes) : all_gather(bytes);
}

double Ranks::mean(double value, double weight) const {
  constexpr auto caller = "Ranks::mean";
  double pair[] = {value, weight};
  std::vector<double> values;
  std::vector<double> weights;
  for (const auto& bytes : exchange(caller, {reinterpret_cast<char*>(pair), sizeof(pair)})) {
    bytes.copy(reinterpret_cast<char*>(pair), sizeof(pair));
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

int Ranks::max(int value) const {
  for (const auto& other : exchange("Ranks::max", std::to_string(value))) {
    value = std::max(value, std::stoi(other));
  }
  return value;
}

std::optional<std::string> Ranks::give_up(std::string_view cause) const {
  return transport() ? transport()->give_up(cause) : std::string(cause);
}

int launched_processes() { return detail::least_launched(); }

std::vector<double> detail::normalize_weights(std::string_view caller,
                                              std::vector<double> weights) {
  double total = 0;
  for (size_t rank = 0; rank < weights.size(); ++rank) {
    if (!std::isfinite(weights[rank]) || weights[rank] < 0) {
      fail(caller, "the weight of rank ", rank, " is ", weights[rank],
           "; it must be finite and not negative.");
    }
    total += weights[rank];
  }
  if (total == 0) fail(caller, "the weight of every rank is 0.");
  for (double& weight : weights) weight /= total;
  return weights;
}

}  // namespace thaw
