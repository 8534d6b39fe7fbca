// How the time of freezing, probing and a cache hit grows with the number of modules.
#include <torch/nn.h>

#include <thaw/core/log.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/probe/probe.h>
#include <thaw/random/tracker.h>

#include "support/timing.h"

namespace {

namespace bench = thaw::bench;

struct Chain {
  explicit Chain(int modules) {
    for (int i = 0; i < modules; ++i) {
      model->push_back(torch::nn::Linear(4, 4));
      names.push_back(std::to_string(i));
      rules.emplace_back(names.back(), 1);
    }
  }

  void freeze() const { thaw::Freezer(model, thaw::FreezeSchedule::unfreeze_at(rules)).apply(0); }

  void probe() {
    const auto probe = thaw::probe(model, names);
    model->forward(x);
    for (const auto& name : names) probe.at(name);
  }

  void hit() {
    if (!cache) {
      frozen = thaw::freeze(model);
      cache.emplace(model, "*");
    }
    cache->run(torch::arange(2), [&] { return model->forward(x); });
  }

  void add_streams() const {
    thaw::RngTracker rng;
    for (size_t seed = 0; seed < names.size(); ++seed) rng.add(seed);
  }

  torch::nn::Sequential model;
  std::vector<std::string> names;
  std::vector<thaw::FreezeRule> rules;
  torch::Tensor x = torch::randn({2, 4});
  std::optional<thaw::Freezer> frozen;
  std::optional<thaw::FrozenCache> cache;
};

}  // namespace

int main() {
  thaw::set_log_level(thaw::LogLevel::warning);
  Chain small(500), large(5000);
  const std::pair<const char*, std::function<void(Chain&)>> jobs[] = {
      {"a freezing rule for each module", &Chain::freeze},
      {"a probe by a list of names, a forward and every read", &Chain::probe},
      {"a cache.run that hits", &Chain::hit},
      {"as many unnamed streams", &Chain::add_streams}};
  std::vector<bench::Row> rows = {{"Work", "500 modules", "5,000 modules", "Ratio"}};
  for (const auto& [name, job] : jobs) {
    const auto seconds =
        bench::alternate({[&, job = job] { job(small); }, [&, job = job] { job(large); }}, 9);
    rows.push_back({name, bench::milliseconds(seconds[0]), bench::milliseconds(seconds[1]),
                    bench::ratio(seconds[1] / seconds[0])});
  }
  if (large.cache->stats().hits != 18) return 1;
  bench::print_table(rows);
}
