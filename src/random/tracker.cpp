#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scalar_tensor.h>

#include <thaw/random/tracker.h>

#include "core/messages.h"
#include "random/tape.h"

namespace thaw {
namespace {

using detail::fail;
using detail::quote;

constexpr std::string_view seed_suffix = "/seed";

at::TensorOptions with_default_device(at::TensorOptions options) {
  return options.has_device() ? options : options.device(current_device());
}

}  // namespace

void RngTracker::add(std::string name, uint64_t seed) {
  if (name.empty()) fail("RngTracker::add", "the name is empty. add(seed) makes one up.");
  if (awaits_add(name, seed)) {
    only_loaded_.erase(name);
    return;
  }
  if (contains(name)) {
    fail("RngTracker::add", "there is already a stream ", quote(name),
         ". The streams are: ", detail::quote_list(names()), ".");
  }
  only_loaded_.erase(name);
  streams_.emplace(std::move(name), std::make_shared<detail::RngStream>(seed));
}

std::string RngTracker::add(uint64_t seed) {
  for (size_t number = 0;; ++number) {
    auto name = "stream_" + std::to_string(number);
    if (contains(name) && !awaits_add(name, seed)) continue;
    add(name, seed);
    return name;
  }
}

bool RngTracker::awaits_add(std::string_view name, uint64_t seed) const {
  const auto found = streams_.find(name);
  return only_loaded_.contains(name) && found != streams_.end() && found->second->seed() == seed;
}

void RngTracker::remove(std::string_view name) {
  find("RngTracker::remove", name);
  streams_.erase(streams_.find(name));
}

void RngTracker::reset(OptionalName name) {
  for (const auto& each : name ? std::vector{std::string(*name)} : names()) {
    const auto& stream = find("RngTracker::reset", each);
    stream->restart(stream->seed());
  }
}

std::vector<std::string> RngTracker::names() const {
  std::vector<std::string> names;
  names.reserve(streams_.size());
  for (const auto& [name, _] : streams_) names.push_back(name);
  return names;
}

RngFork RngTracker::fork(OptionalName stream) {
  return RngFork(stream ? find("RngTracker::fork", *stream) : nullptr);
}

at::Tensor RngTracker::rand(at::IntArrayRef shape, OptionalName stream, at::TensorOptions options) {
  options = with_default_device(options);
  return at::rand(shape, source("RngTracker::rand", stream, options.device()), options);
}

at::Tensor RngTracker::randn(at::IntArrayRef shape, OptionalName stream,
                             at::TensorOptions options) {
  options = with_default_device(options);
  return at::randn(shape, source("RngTracker::randn", stream, options.device()), options);
}

at::Generator RngTracker::generator(std::string_view stream, at::Device device) {
  constexpr auto caller = "RngTracker::generator";
  const auto& found = find(caller, stream);
  const size_t index = detail::generator_index(caller, device);
  detail::RngTape::note_loan(found);
  return found->own()[index];
}

StateDict RngTracker::state_dict() const {
  StateDict saved;
  for (const auto& [name, stream] : streams_) {
    saved.insert(name + std::string(seed_suffix),
                 at::scalar_tensor(static_cast<int64_t>(stream->seed()), at::kLong));
    detail::write_states(stream->state(), name + "/", saved);
  }
  return saved;
}

void RngTracker::load_state_dict(const StateDict& saved) {
  prepare_load("RngTracker::load_state_dict", saved)();
  std::erase_if(streams_, [&](const auto& entry) {
    return !saved.contains(entry.first + std::string(seed_suffix));
  });
}

Stateful::Commit RngTracker::prepare_load(const StateDict& saved) {
  return prepare_load("RngTracker::prepare_load", saved);
}

Stateful::Commit RngTracker::prepare_load(std::string_view caller, const StateDict& saved) {
  std::map<std::string, std::pair<uint64_t, detail::GeneratorStates>> loaded;
  for (const auto& [key, tensor] : saved) {
    const auto name = key.substr(0, key.rfind('/'));
    if (name.empty() || name == key || !saved.contains(name + std::string(seed_suffix))) {
      fail(caller, "the entry ", quote(key), " belongs to no saved stream.");
    }
    if (!key.ends_with(seed_suffix)) continue;
    if (tensor.scalar_type() != at::kLong || tensor.numel() != 1) {
      fail(caller, quote(key), " must be one int64 number.");
    }
    loaded[name] = {tensor.item<int64_t>(), detail::read_states(caller, saved, name + "/")};
  }
  return [this, caller, loaded = std::move(loaded)] {
    for (const auto& [name, stream] : loaded) {
      if (!contains(name)) {
        add(name, stream.first);
        only_loaded_.insert(name);
      }
      find(caller, name)->restart(stream.first, stream.second);
    }
  };
}

const std::shared_ptr<detail::RngStream>& RngTracker::find(std::string_view caller,
                                                           std::string_view name) {
  const auto found = streams_.find(name);
  if (found == streams_.end()) {
    fail(caller, "there is no stream ", quote(name),
         ". The streams are: ", detail::quote_list(names()), ".");
  }
  detail::RngTape::note_use(found->second);
  return found->second;
}

at::Generator RngTracker::source(std::string_view caller, OptionalName stream, at::Device device) {
  const auto& generators = stream ? find(caller, *stream)->live() : detail::default_generators();
  return generators[detail::generator_index(caller, device)];
}

RngTracker& global_rng() {
  static RngTracker tracker;
  return tracker;
}

}  // namespace thaw
