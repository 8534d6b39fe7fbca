// A classification task that the tiny models can learn, for the trainer's tests.
#pragma once

#include <random>

#include "arguments.h"
#include "support/testing.h"

namespace finetune::testing {

using namespace thaw::testing;

/// Each label has words of its own. One row in eight has a wrong label, as calibration needs.
inline std::string task_csv(int rows, unsigned seed) {
  const std::vector<std::string> labels{"<b>first</b>", "second", "thïrd"};
  const std::vector<std::string> words{"a", "b", "c", "d", "e", "f"};
  std::mt19937 random(seed);
  std::string csv = "text,label\n";
  for (int row = 0; row < rows; ++row) {
    const size_t label = random() % 3;
    for (auto count = 2 + random() % 6; count > 0; --count)
      csv += words[2 * label + random() % 2] + " ";
    csv += "," + labels[(label + (row % 8 == 7 ? 1 : 0)) % 3] + "\n";
  }
  return csv;
}

struct Task {
  TempDir folder;
  Arguments arguments{.model = fixture("models/tiny-bert"),
                      .train = folder.write("train.csv", task_csv(160, 1)),
                      .test = folder.write("test.csv", task_csv(48, 2)),
                      .out = folder / "out"};
};

}  // namespace finetune::testing
