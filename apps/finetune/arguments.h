// The command line of thaw-finetune.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

#include "table/table.h"

namespace finetune {

/// Each field is the flag of the same name, and parse_arguments holds its description.
struct Arguments {
  std::filesystem::path model;
  std::filesystem::path train;
  std::filesystem::path test;
  std::filesystem::path out;
  TableOptions table;
  int64_t max_length = 128;
  std::optional<double> validation_share;

  std::optional<int64_t> epochs;
  std::optional<int64_t> max_steps;
  int64_t batch_size = 32;
  std::optional<double> learning_rate;
  std::optional<double> head_learning_rate;
  uint64_t seed = 0;
  bool from_scratch = false;

  std::string schedule;
  std::string freeze;
  int64_t cache_mb = 1024;

  std::optional<int64_t> checkpoint_every;
  bool resume = false;
  bool overwrite = false;

  std::string device = "cpu";
  bool bf16 = false;
};

/// Thrown in place of a run: the help (status 0), or a mistake in the flags (status 2).
struct Usage : std::runtime_error {
  Usage(int status, const std::string& text) : std::runtime_error(text), status(status) {}
  int status;
};

Arguments parse_arguments(int argc, char** argv);

}  // namespace finetune
