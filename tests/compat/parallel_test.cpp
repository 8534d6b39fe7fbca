#include "compat/parallel.h"

#include <mutex>
#include <set>

#include "support/testing.h"

namespace {

using thaw::detail::parallel_for;
using Ranges = std::set<std::pair<int64_t, int64_t>>;

struct ThreeThreads {
  ThreeThreads() { at::set_num_threads(3); }
  ~ThreeThreads() { at::set_num_threads(before); }
  int before = at::get_num_threads();
};

Ranges ranges_of(int64_t count, int64_t grain) {
  std::mutex mutex;
  Ranges ranges;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    const std::scoped_lock lock(mutex);
    ranges.emplace(begin, end);
  });
  return ranges;
}

}  // namespace

TEST_CASE_METHOD(ThreeThreads, "parallel_for runs on libtorch's threads") {
  std::vector<std::thread::id> threads(3);
  std::vector<int> numbers(3);
  parallel_for(3, 1, [&](int64_t begin, int64_t /*end*/) {
    threads[begin] = std::this_thread::get_id();
    numbers[begin] = at::get_thread_num();
  });
  CHECK(std::set(threads.begin(), threads.end()).size() == 3);
  CHECK(numbers == std::vector{0, 1, 2});
}

TEST_CASE_METHOD(ThreeThreads, "parallel_for covers the count in ranges of at least the grain") {
  CHECK(ranges_of(11, 1) == Ranges{{0, 4}, {4, 8}, {8, 11}});
  CHECK(ranges_of(11, 5) == Ranges{{0, 6}, {6, 11}});
  CHECK(ranges_of(11, 50) == Ranges{{0, 11}});
  CHECK(ranges_of(0, 1).empty());
}

TEST_CASE_METHOD(ThreeThreads, "parallel_for nests, and passes exceptions on") {
  std::vector<Ranges> inner(3);
  parallel_for(3, 1, [&](int64_t begin, int64_t /*end*/) { inner[begin] = ranges_of(11, 1); });
  CHECK(inner == std::vector(3, ranges_of(11, 1)));

  const auto fail_last = [](int64_t begin, int64_t /*end*/) {
    if (begin == 2) throw std::runtime_error("from a worker");
  };
  CHECK_FAILS(parallel_for(3, 1, fail_last), "from a worker");
}
