// The command line of thaw-predict.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "table/table.h"

namespace finetune::predict {

/// Each field is the flag of the same name, and parse_arguments holds its description.
struct Arguments {
  std::filesystem::path model;
  std::filesystem::path base;
  std::filesystem::path input = "-";
  TableOptions table;
  std::optional<TaskKind> task;
  std::optional<int64_t> max_length;

  std::optional<int64_t> top;
  std::optional<double> threshold;

  std::optional<int64_t> max_new_tokens;
  std::optional<std::string> stop;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  uint64_t seed = 0;

  std::optional<int64_t> batch_size;
  std::string device = "cpu";
  bool bf16 = false;
};

/// Throws a Usage for --help and for a mistake.
Arguments parse_arguments(int argc, char** argv);

/// Throws a Usage for a flag that would do nothing for a model of this task.
void check_flags_fit(const Arguments& arguments, TaskKind task);

}  // namespace finetune::predict
