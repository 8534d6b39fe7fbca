// What the user gets: JSON Lines on stdout, and on a terminal's stderr the progress.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace finetune::predict {

/// It keeps the order of its keys, and writes no more digits than a float has.
using Prediction = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                        int64_t, uint64_t, float>;

/// Prints a line to stderr. Control characters are escaped.
void tell(std::string_view line);

class Output {
 public:
  /// Someone who types the input needs no progress.
  explicit Output(bool reads_stdin);
  ~Output() { erase_progress(); }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  /// Flushes them, since whoever feeds a pipe may be waiting. Throws if stdout takes no more.
  void write(const std::vector<Prediction>& predictions);
  /// `share` is the part of the input that is done, if that is known.
  void show_progress(std::optional<double> share);
  /// Says how many rows there were, and how many of them were cut.
  void finish(int64_t max_length);

 private:
  double seconds() const;
  void erase_progress();

  bool shows_progress_;
  bool is_showing_ = false;
  int64_t rows_ = 0, truncated_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace finetune::predict
