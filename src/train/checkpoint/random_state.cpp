#include "train/checkpoint/random_state.h"

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

#include "core/json.h"
#include "random/stream.h"

namespace thaw::detail {
namespace {

/// Inside a fork, the default generators hold another stream's state.
RngFork outside_all_forks() { return RngFork(RngStream::default_stream()); }

/// Random state is made of byte vectors and of seeds.
Json random_state_to_json(const StateDict& states) {
  Json json = Json::object();
  for (const auto& [name, tensor] : states) {
    if (tensor.scalar_type() == at::kByte) {
      const auto* bytes = tensor.data_ptr<uint8_t>();
      json[name] = Json::binary(std::vector(bytes, bytes + tensor.numel()));
    } else {
      json[name] = tensor.item<int64_t>();
    }
  }
  return json;
}

at::Tensor random_state_from_json(const Json& value) {
  return value.is_binary() ? at::tensor(at::ArrayRef<uint8_t>(value.get_binary().data(),
                                                              value.get_binary().size()))
                           : at::scalar_tensor(value.get<int64_t>(), at::kLong);
}

std::string random_state_prefix(size_t rank, const std::string& part) {
  return std::to_string(rank) + "/" + part + "/";
}

StateDict random_state_part(const StateDict& saved, int rank, const std::string& part) {
  const auto prefix = random_state_prefix(rank, part);
  StateDict entries;
  for (const auto& [name, tensor] : saved) {
    if (name.starts_with(prefix)) entries.insert(name.substr(prefix.size()), tensor);
  }
  return entries;
}

}  // namespace

StateDict gather_random_state(const Ranks& ranks, const RngTracker* tracker) {
  const auto fork = outside_all_forks();
  const Json own = {
      {"default", random_state_to_json(RngState::capture().state_dict())},
      {"streams", random_state_to_json(tracker ? tracker->state_dict() : StateDict())}};
  std::string message;
  Json::to_msgpack(own, message);
  const auto messages = ranks.all_gather(message);

  StateDict saved;
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    const Json parts = Json::from_msgpack(messages[rank]);
    for (const auto& [part, states] : parts.items()) {
      for (const auto& [name, value] : states.items()) {
        saved.insert(random_state_prefix(rank, part) + name, random_state_from_json(value));
      }
    }
  }
  return saved;
}

RankRandomState::RankRandomState(const StateDict& saved, int rank)
    : defaults_(RngState::from_state_dict(random_state_part(saved, rank, "default"))),
      streams_(random_state_part(saved, rank, "streams")) {
  RngTracker().load_state_dict(streams_);
}

void RankRandomState::restore(RngTracker* tracker) const {
  const auto fork = outside_all_forks();
  defaults_.restore();
  if (tracker) tracker->load_state_dict(streams_);
}

}  // namespace thaw::detail
