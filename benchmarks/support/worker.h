// The C++ end of a benchmark whose peer is Python: see driver.py.
#pragma once

#include <functional>
#include <iostream>
#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "timing.h"

namespace thaw::bench {

using Json = nlohmann::json;

/// Takes the driver's keyword arguments as an object. Returns any value, or {} for none.
using Command = std::function<Json(const Json& arguments)>;

/// Answers the driver until it closes stdin. Nothing else may be written to stdout.
inline void serve(const std::map<std::string, Command>& commands) {
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const Command& command = commands.at(request.at("command").get<std::string>());
    Json result;
    const double seconds = seconds_of([&] { result = command(request.at("arguments")); });
    std::cout << Json{{"seconds", seconds}, {"result", result}} << '\n' << std::flush;
  }
}

}  // namespace thaw::bench
