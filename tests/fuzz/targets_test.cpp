#include "fuzz/targets.h"

#include <random>

#include "support/testing.h"

namespace thaw::fuzz {
namespace {

/// Changes, removes or repeats a few bytes.
std::string mutated(std::string bytes, std::mt19937& random) {
  for (size_t edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const size_t place = random() % bytes.size();
    const size_t elsewhere = random() % bytes.size();
    switch (random() % 4) {
      case 0:
        bytes[place] = static_cast<char>(random());
        break;
      case 1:
        bytes[place] = bytes[elsewhere];
        break;
      case 2:
        bytes.erase(place, 1 + random() % 8);
        break;
      default:
        bytes.insert(place, bytes.substr(elsewhere, 1 + random() % 16));
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("each parser accepts or refuses mutations of its seeds, and its properties hold") {
  const testing::LogCapture quiet;
  for (const auto& name : target_names()) {
    CAPTURE(name);
    const Target& target = *find_target(name);
    const auto seeds = target.seeds();
    // A seed that is refused teaches little. Each torch.save form has one on purpose.
    const auto refused = std::ranges::count_if(seeds, std::not_fn(target.run));
    CHECK(refused == (name == "pickle" || name == "zip" ? 1 : 0));
    std::mt19937 random(5);
    constexpr size_t rounds = 500;
    size_t accepted = 0;
    for (size_t round = 0; round < rounds; ++round) {
      CAPTURE(round);
      accepted += target.run(mutated(seeds[round % seeds.size()], random)) ? 1 : 0;
    }
    CHECK(accepted > 0);
    CHECK(accepted < rounds);
  }
}

}  // namespace thaw::fuzz
