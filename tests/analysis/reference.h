// The values that tests/reference/analysis.py took from NumPy and scikit-learn.
#pragma once

#include "support/testing.h"

namespace thaw::testing {

inline const nlohmann::json& analysis_reference() {
  static const auto values = nlohmann::json::parse(read_bytes(fixture("analysis/reference.json")));
  return values;
}

/// Nested lists as a float64 tensor.
inline torch::Tensor from_lists(const nlohmann::json& lists) {
  if (!lists.front().is_array()) {
    return torch::tensor(lists.get<std::vector<double>>(), torch::kFloat64);
  }
  std::vector<torch::Tensor> rows;
  for (const auto& row : lists) rows.push_back(from_lists(row));
  return torch::stack(rows);
}

inline torch::Tensor expected(const std::string& name) {
  return from_lists(analysis_reference().at(name));
}

}  // namespace thaw::testing
