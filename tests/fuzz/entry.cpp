// What libFuzzer calls. THAW_FUZZ_TARGET names the target, whose seeds are written to the
// corpus, the folder that is the last argument, if that is empty.
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "core/messages.h"
#include "fuzz/targets.h"

namespace {

const thaw::fuzz::Target* chosen_target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const char* name = std::getenv("THAW_FUZZ_TARGET");
  chosen_target = thaw::fuzz::find_target(name != nullptr ? name : "");
  if (chosen_target == nullptr) {
    std::cerr << "The targets are " << thaw::detail::quote_list(thaw::fuzz::target_names())
              << ".\n";
    std::exit(2);
  }
  thaw::set_log_level(thaw::LogLevel::off);
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus) || !std::filesystem::is_empty(corpus)) return 0;
  int count = 0;
  for (const auto& seed : chosen_target->seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(++count)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen_target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
