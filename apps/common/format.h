// Numbers as the console and the report show them.
#pragma once

#include <cstdint>
#include <string>

namespace finetune {

std::string fixed(double value, int decimals);
/// 0.9123 is "91.2%".
std::string percent(double share, int decimals = 1);
/// 10003 is "10,003".
std::string grouped(int64_t count);
/// "1 step" or "1,200 steps".
std::string counted(int64_t count, const std::string& noun);
/// "42 s", "3 min 05 s" or "2 h 10 min".
std::string duration(double seconds);

}  // namespace finetune
