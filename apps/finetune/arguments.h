// The command line of thaw-finetune.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "table/table.h"
#include "usage.h"

namespace finetune {

/// Each field is the flag of the same name, and parse_arguments holds its description.
struct Arguments {
  std::filesystem::path model;
  std::filesystem::path train;
  std::filesystem::path test;
  std::filesystem::path out;
  TableOptions table;
  std::filesystem::path validation;
  int64_t max_length = 128;
  std::optional<double> validation_share;

  std::optional<int64_t> epochs;
  std::optional<int64_t> max_steps;
  int64_t batch_size = 32;
  std::optional<int64_t> micro_batch_size;
  std::optional<double> learning_rate;
  std::optional<double> head_learning_rate;
  uint64_t seed = 0;
  bool from_scratch = false;
  bool keeps_best = false;
  std::optional<int64_t> patience;

  std::optional<int64_t> lora;
  double lora_alpha = 16;
  std::string lora_targets;

  std::string schedule;
  std::string freeze;
  int64_t cache_mb = 1024;

  std::optional<int64_t> checkpoint_every;
  bool resume = false;
  bool overwrite = false;

  std::string device = "cpu";
  bool bf16 = false;

  /// The most rows that the model is given.
  size_t rows_at_once() const { return std::min(batch_size, micro_batch_size.value_or(INT64_MAX)); }
};

/// Throws a Usage in place of a run.
Arguments parse_arguments(int argc, char** argv);

}  // namespace finetune
