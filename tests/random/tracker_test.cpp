#include <random>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include <thaw/core/error.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>

#include "support/testing.h"

namespace {

/// What libtorch's default generator gives after manual_seed(seed).
torch::Tensor uniform_sequence(uint64_t seed, int64_t count) {
  return torch::rand({count}, at::detail::createCPUGenerator(seed));
}

thaw::RngTracker two_streams() {
  thaw::RngTracker rng;
  rng.add("a", 1);
  rng.add("b", 2);
  return rng;
}

}  // namespace

TEST_CASE("a fork advances its stream and leaves the default generator alone") {
  thaw::RngTracker rng;
  rng.add("noise", 1234);
  const auto before = thaw::RngState::capture();
  std::vector<torch::Tensor> drawn;
  for (int i = 0; i < 3; ++i) {
    auto scope = rng.fork("noise");
    drawn.push_back(torch::randn({3}));
  }
  CHECK(thaw::RngState::capture() == before);

  torch::manual_seed(1234);
  for (const auto& numbers : drawn) CHECK_SAME(numbers, torch::randn({3}));
}

TEST_CASE("however forks nest and end, each stream gives its sequence once and in order") {
  auto rng = two_streams();
  torch::manual_seed(3);
  std::map<std::string, std::vector<torch::Tensor>> drawn;
  std::vector<std::pair<std::string, std::shared_ptr<void>>> open;
  struct Held {
    thaw::RngFork fork;
  };
  std::mt19937 choose(0);
  for (int i = 0; i < 1000; ++i) {
    const std::string name = choose() % 2 ? "a" : "b";
    const auto action = choose() % 5;
    if (action == 0) {
      // NOLINTNEXTLINE(modernize-make-shared): a fork cannot be moved into place.
      open.emplace_back(name, std::shared_ptr<Held>(new Held{rng.fork(name)}));
    } else if (action <= 2) {  // Ends the latest fork of `name`, which need not be the innermost.
      const auto latest = std::find_if(open.rbegin(), open.rend(),
                                       [&](const auto& fork) { return fork.first == name; });
      if (latest != open.rend()) open.erase(std::prev(latest.base()));
    } else if (action == 3) {
      drawn[name].push_back(rng.rand({1}, name));
    } else {
      drawn[open.empty() ? "default" : open.back().first].push_back(torch::rand({1}));
    }
  }
  for (const auto& [name, seed] : {std::pair("a", 1), {"b", 2}, {"default", 3}}) {
    const auto numbers = torch::cat(drawn.at(name));
    CHECK_SAME(numbers, uniform_sequence(seed, numbers.numel()));
  }
}

TEST_CASE("an exception leaves a fork, and the stream keeps its progress") {
  auto rng = two_streams();
  const auto before = thaw::RngState::capture();
  CHECK_THROWS([&] {
    auto scope = rng.fork("a");
    torch::rand({2});
    throw std::runtime_error("stop");
  }());
  CHECK(thaw::RngState::capture() == before);
  CHECK_SAME(rng.rand({2}, "a"), uniform_sequence(1, 4).slice(0, 2));
}

TEST_CASE("a fork may outlive its stream and its tracker") {
  const auto before = thaw::RngState::capture();
  {
    auto scope = two_streams().fork("b");
    CHECK_SAME(torch::rand({4}), uniform_sequence(2, 4));
  }
  CHECK(thaw::RngState::capture() == before);
}

TEST_CASE("rand is uniform and randn is normal, with and without a stream") {
  auto rng = two_streams();
  const auto uniform = rng.rand({2, 3}, "a");
  const auto normal = rng.randn({4, 5}, "a", torch::kDouble);
  torch::manual_seed(1);
  CHECK_SAME(uniform, torch::rand({2, 3}));
  CHECK_SAME(normal, torch::randn({4, 5}, torch::kDouble));

  torch::manual_seed(1);
  {
    auto scope = rng.fork();
    CHECK_SAME(rng.rand({2, 3}), uniform);
  }
  CHECK_SAME(rng.randn({4, 5}, std::nullopt, torch::kDouble), normal);
}

TEST_CASE("a stream's generator shares its progress, and follows resets and loads") {
  auto rng = two_streams();
  const auto generator = rng.generator("a");
  const auto first = torch::rand({1}, generator);
  const auto saved = rng.state_dict();
  const auto second = rng.rand({1}, "a");
  CHECK_SAME(torch::cat({first, second, torch::rand({1}, generator)}), uniform_sequence(1, 3));
  rng.reset("a");
  CHECK_SAME(torch::rand({1}, generator), first);
  rng.rand({9}, "a");
  rng.load_state_dict(saved);
  CHECK_SAME(torch::rand({1}, generator), second);
  CHECK_FAILS(rng.generator("a", torch::kMeta), "no generator for the device meta");
}

TEST_CASE("a generator that is used inside its stream's fork repeats no number") {
  auto rng = two_streams();
  const auto generator = rng.generator("a");
  std::set<double> seen;
  for (int i = 0; i < 30; ++i) {
    auto scope = rng.fork("a");
    CHECK(seen.insert(torch::rand({}, generator, torch::kDouble).item<double>()).second);
    if (i % 3 == 0) CHECK(seen.insert(torch::rand({}, torch::kDouble).item<double>()).second);
  }
}

TEST_CASE("streams are added, listed, reset and removed") {
  auto rng = two_streams();
  CHECK(rng.add(7) == "stream_0");
  CHECK(rng.add(7) == "stream_1");
  rng.remove("stream_0");
  CHECK(rng.names() == std::vector<std::string>{"a", "b", "stream_1"});
  CHECK_FALSE(rng.contains("stream_0"));

  rng.rand({1}, "a");
  rng.rand({1}, "b");
  rng.reset("a");
  CHECK_SAME(rng.rand({2}, "a"), uniform_sequence(1, 2));
  CHECK_SAME(rng.rand({1}, "b"), uniform_sequence(2, 2).slice(0, 1));
  auto scope = rng.fork("a");
  rng.reset();
  CHECK_SAME(torch::rand({2}), uniform_sequence(1, 2));
  CHECK_SAME(rng.rand({2}, "b"), uniform_sequence(2, 2));
}

TEST_CASE("a name that is taken or unknown is an error that lists the names") {
  auto rng = two_streams();
  CHECK_FAILS(rng.add("a", 5), R"(already a stream "a". The streams are: "a")");
  CHECK_FAILS(rng.add("", 5), "the name is empty");
  CHECK_FAILS(rng.fork("c"), R"(RngTracker::fork: there is no stream "c". The streams are: "a")");
  CHECK_FAILS(rng.randn({1}, "c"), "\"b\"");
  CHECK_THROWS_AS(rng.remove("c"), thaw::Error);
  CHECK_THROWS_AS(rng.reset("c"), thaw::Error);
  CHECK_SAME(rng.rand({2}, "a"), uniform_sequence(1, 2));
}

TEST_CASE("a state dict holds every stream, also one that is forked") {
  auto rng = two_streams();
  rng.add("with/slash", UINT64_MAX);
  auto scope = rng.fork("a");
  torch::randn({3});
  thaw::RngTracker copy;
  copy.add("extra", 9);
  copy.load_state_dict(rng.state_dict());
  CHECK(copy.names() == rng.names());
  CHECK_SAME(copy.randn({3}, "a"), torch::randn({3}));
  copy.reset();
  CHECK_SAME(copy.rand({2}, "with/slash"), uniform_sequence(UINT64_MAX, 2));
}

TEST_CASE("a broken state dict changes no stream") {
  auto rng = two_streams();
  const auto broken = [saved = rng.state_dict()](const std::string& key, torch::Tensor tensor) {
    auto states = saved;
    states.erase(key);
    if (tensor.defined()) states.insert(key, tensor);
    return states;
  };
  rng.rand({1}, "a");
  CHECK_FAILS(rng.load_state_dict(broken("b/cpu", torch::ones({3}))), "not the state");
  CHECK_FAILS(rng.load_state_dict(broken("b/cpu", {})), "\"b/cpu\" is missing");
  CHECK_FAILS(rng.load_state_dict(broken("b/seed", {})), "belongs to no saved stream");
  CHECK_FAILS(rng.load_state_dict(broken("b/seed", torch::ones({}))), "one int64");
  CHECK_FAILS(rng.load_state_dict(broken("weight", torch::ones({}))), "\"weight\" belongs to no");
  CHECK_SAME(rng.rand({1}, "a"), uniform_sequence(1, 2).slice(0, 1));
}

TEST_CASE("a thread draws from its stream while another forks") {
  auto rng = two_streams();
  std::vector<torch::Tensor> from_a;
  std::vector<torch::Tensor> from_b;
  std::thread worker([&] {
    for (int i = 0; i < 300; ++i) from_a.push_back(rng.rand({1}, "a"));
  });
  for (int i = 0; i < 300; ++i) {
    auto scope = rng.fork("b");
    from_b.push_back(torch::rand({1}));
  }
  worker.join();
  CHECK_SAME(torch::cat(from_a), uniform_sequence(1, 300));
  CHECK_SAME(torch::cat(from_b), uniform_sequence(2, 300));
}

TEST_CASE("the process-wide tracker is one object") {
  thaw::global_rng().add("shared", 4);
  CHECK_SAME(thaw::global_rng().rand({2}, "shared"), uniform_sequence(4, 2));
  thaw::global_rng().remove("shared");
}

TEST_CASE("a stream covers the GPU", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  auto rng = two_streams();
  const auto before = thaw::RngState::capture();
  const auto first = rng.randn({5}, "a", device);
  const auto second = [&] {
    auto scope = rng.fork("a");
    return torch::randn({5}, device);
  }();
  const auto third = torch::randn({5}, rng.generator("a", device.type()), device);
  CHECK(thaw::RngState::capture() == before);
  at::Generator(at::globalContext().defaultGenerator(device)).set_current_seed(1);
  for (const auto& numbers : {first, second, third}) CHECK_SAME(numbers, torch::randn({5}, device));
}
