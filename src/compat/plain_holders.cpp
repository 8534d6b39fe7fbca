#include "compat/plain_holders.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <string_view>

#include <link.h>

namespace thaw::detail {
namespace {

/// The mangled name of std::_Sp_counted_ptr<, which the pointer's type follows.
constexpr std::string_view control_block = "St15_Sp_counted_ptrI";

/// By file, what follows each of those, up to the end of the name.
using Findings = std::map<std::string, std::set<std::string>>;

/// They have no module of the user's, and are most of a process's bytes.
bool is_dependency(std::string_view name) {
  for (const char* start :
       {"libtorch_", "libtorch.", "libc10", "libmkl", "libcu", "libnv", "libnccl", "libicu"}) {
    if (name.starts_with(start)) return true;
  }
  return false;
}

int search_image(dl_phdr_info* image, size_t /*size*/, void* findings) {
  std::error_code ignored;
  const std::filesystem::path path = *image->dlpi_name != '\0'
                                         ? image->dlpi_name
                                         : std::filesystem::read_symlink("/proc/self/exe", ignored);
  const auto [found, is_new] = static_cast<Findings*>(findings)->try_emplace(path);
  if (!is_new || is_dependency(path.filename().native())) return 0;
  // From the file, since a sanitizer lets nobody read between the variables in memory.
  std::ifstream file(path, std::ios::binary);
  for (const auto& segment : std::span(image->dlpi_phdr, image->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    std::string bytes(segment.p_filesz, '\0');
    file.seekg(static_cast<std::streamoff>(segment.p_offset)).read(bytes.data(), std::ssize(bytes));
    for (size_t at = 0; (at = bytes.find(control_block, at)) != std::string::npos;) {
      at += control_block.size();
      found->second.emplace(&bytes[at]);
    }
  }
  return 0;
}

}  // namespace

std::optional<std::string> find_plain_holder(const std::type_info& pointer) {
  static Findings findings;
  const std::string name = pointer.name();
  // A class in an unnamed namespace is another class in each file, under one name.
  if (name.find("_GLOBAL__N") != std::string::npos) return std::nullopt;
  dl_iterate_phdr(search_image, &findings);
  for (const auto& [file, rests] : findings) {
    const auto rest = rests.lower_bound(name);
    if (rest != rests.end() && rest->starts_with(name)) return file;
  }
  return std::nullopt;
}

}  // namespace thaw::detail
