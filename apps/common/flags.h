// What the command lines of thaw-finetune and thaw-predict share.
#pragma once

#include <charconv>
#include <string>

#include <CLI/CLI.hpp>

#include "core/messages.h"
#include "table/table.h"

namespace finetune {

/// CLI11's own range check lets NaN through and reads 010 as eight.
template <class Number>
CLI::Validator between(Number low, Number high) {
  const auto check = [=](std::string& text) {
    Number value{};
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value);
    if (error != std::errc() || end != last || !(value >= low && value <= high)) {
      return thaw::detail::concat('"', text, "\" is not a ",
                                  std::is_integral_v<Number> ? "whole " : "", "number from ", low,
                                  " to ", high);
    }
    if constexpr (std::is_integral_v<Number>) text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

/// The flags that say how to read a data file: all of TableOptions but `task`.
void add_data_flags(CLI::App& app, TableOptions& to);

/// Throws a Usage for --help and for a mistake, such as a flag that is given twice.
void parse_flags(CLI::App& app, int argc, char** argv);

}  // namespace finetune
