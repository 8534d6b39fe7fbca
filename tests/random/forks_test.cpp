// Forks that overlap, and streams that must not repeat one another.
#include <thaw/random/tracker.h>

#include "support/testing.h"

namespace forks_tests {

struct Streams {
  Streams() {
    for (auto* tracker : {&rng, &reference}) {
      tracker->add("a", 1);
      tracker->add("b", 2);
    }
  }

  thaw::RngTracker rng, reference;
};

TEST_CASE_METHOD(Streams, "the forks of two threads take turns") {
  std::atomic<int> wrong = 0;
  const auto work = [&](const char* name) {
    for (int i = 0; i < 500; ++i) {
      const auto fork = rng.fork(name);
      std::this_thread::yield();
      if (!torch::rand({2}).equal(reference.rand({2}, name))) ++wrong;
    }
  };
  {
    const std::jthread one(work, "a"), two(work, "b");
  }
  CHECK(wrong == 0);
}

TEST_CASE_METHOD(Streams, "the innermost fork stays in force when an outer one closes") {
  // NOLINTNEXTLINE(modernize-make-unique): a fork cannot be moved.
  std::unique_ptr<thaw::RngFork> outer(new auto(rng.fork("a")));
  const auto middle = rng.fork("b");
  const auto inner = rng.fork("a");
  outer.reset();
  CHECK_SAME(torch::rand({3}), reference.rand({3}, "a"));
}

TEST_CASE_METHOD(Streams, "saving inside a fork moves nothing") {
  const auto draw = [](thaw::RngTracker& tracker, bool saves) {
    const auto side = tracker.generator("a");
    const auto fork = tracker.fork("a");
    torch::rand({2}, side);
    if (saves) tracker.state_dict();
    return torch::rand({2}) + torch::rand({2}, side);
  };
  CHECK_SAME(draw(rng, true), draw(reference, false));
  CHECK_SAME(rng.rand({2}, "a"), reference.rand({2}, "a"));
}

TEST_CASE_METHOD(Streams, "requires_grad is kept") {
  CHECK(rng.randn({2}, "a", torch::requires_grad()).requires_grad());
  CHECK(rng.rand({2}, std::nullopt, torch::requires_grad()).requires_grad());
}

TEST_CASE_METHOD(Streams, "seeds that differ only above 32 bits are refused") {
  const uint64_t twin = (uint64_t{7} << 32) + 1;
  CHECK_FAILS(rng.add("c", twin), R"("c" and "a" agree in their low 32 bits)");
  CHECK_NOTHROW(rng.add("same", 2));
  rng.remove("a");
  CHECK_NOTHROW(rng.add("c", twin));
}

}  // namespace forks_tests
