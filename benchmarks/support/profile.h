// Where the time of some libtorch code goes, by operator.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include <ATen/record_function.h>

#include "timing.h"

namespace thaw::bench {

class Profile {
 public:
  explicit Profile(const Work& work) {
    current = this;
    const auto callback = at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end));
    total_ = seconds_of(work);
    at::removeCallback(callback);
  }

  /// Matrix products and convolutions, forward and backward.
  double share_of_products() const {
    double sum = 0;
    for (const auto& [name, seconds] : own_seconds_) {
      if (name.ends_with("mm") || name.ends_with("mm_") || name.ends_with("_linear_pointwise") ||
          name.find("conv") != std::string::npos) {
        sum += seconds;
      }
    }
    return sum / total_;
  }

  /// The operators that take the most time, without that of those which they call.
  void print(const std::string& title) const {
    std::vector<std::pair<std::string, double>> all(own_seconds_.begin(), own_seconds_.end());
    std::ranges::sort(all, std::greater(), &std::pair<std::string, double>::second);
    std::vector<Row> rows = {{title, milliseconds(total_)}};
    for (size_t i = 0; i < std::min<size_t>(all.size(), 14); ++i) {
      rows.push_back({all[i].first.substr(0, 90), milliseconds(all[i].second)});
    }
    print_table(rows);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& call) {
    current->settle();
    current->running_.emplace_back(call.name());
    return nullptr;
  }

  static void end(const at::RecordFunction& /*call*/, at::ObserverContext* /*context*/) {
    current->settle();
    current->running_.pop_back();
  }

  void settle() {
    const std::chrono::duration<double> time = Clock::now() - since_;
    own_seconds_[running_.empty() ? "outside any operator" : running_.back()] += time.count();
    since_ = Clock::now();
  }

  static inline Profile* current = nullptr;
  std::vector<std::string> running_;
  std::map<std::string, double> own_seconds_;
  Clock::time_point since_ = Clock::now();
  double total_ = 0;
};

}  // namespace thaw::bench
