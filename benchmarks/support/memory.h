// How much memory a piece of work takes, on Linux.
#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>

#include "timing.h"

namespace thaw::bench {

/// A line of Linux's /proc/self/status, such as "VmRSS:", in bytes.
inline int64_t memory_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) {
  }
  int64_t kibibytes = 0;
  if (!(status >> kibibytes)) throw std::runtime_error("cannot read " + field);
  return kibibytes * 1024;
}

/// How far the resident memory rises during `work`.
inline int64_t peak_bytes_of(const Work& work) {
  std::ofstream("/proc/self/clear_refs") << "5";  // resets the peak
  const int64_t before = memory_status("VmRSS:");
  work();
  return memory_status("VmHWM:") - before;
}

}  // namespace thaw::bench
