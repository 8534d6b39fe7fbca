#include "run_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <unistd.h>

namespace finetune {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse(const fs::path& path, const std::string& cause) {
  throw std::runtime_error(path.string() + ": " + cause);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  std::error_code is_a_pipe;
  const auto relative = fs::relative(path, folder, is_a_pipe);
  return !relative.empty() && *relative.begin() != "..";
}

/// Empty unless thaw-finetune wrote the file.
Settings read_settings(const fs::path& file) {
  try {
    return nlohmann::json::parse(std::ifstream(file)).at("thaw-finetune").get<Settings>();
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

}  // namespace

std::string list_changes(Settings first, const Settings& second, std::string_view between) {
  std::ostringstream changes;
  for (const auto& [name, value] : second) {
    if (first[name] != value) changes << "\n  " << name << ": " << first[name] << between << value;
  }
  return changes.str();
}

RunFolder::Lock::Lock(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse(folder, "cannot make this folder: " + error.message());
  descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) refuse(folder, std::strerror(errno));
  // Any other failure is a file system without locks, which is no reason not to train.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor);
    refuse(folder, "another run is writing here");
  }
}

RunFolder::Lock::~Lock() { close(descriptor); }

RunFolder::RunFolder(const Arguments& arguments, const Settings& settings)
    : path_(arguments.out), lock_(std::in_place, path_) {
  const auto record = path_ / "run.json";
  const auto earlier = read_settings(record);
  const auto outputs = {metrics(), report(), model(), checkpoints()};
  const auto holds_something = [](const fs::path& path) {
    return fs::exists(path) && !fs::is_empty(path);
  };

  for (const auto& output : {metrics(), report(), model(), checkpoints(), record}) {
    if (earlier.empty() && holds_something(output)) {
      refuse(output,
             "thaw-finetune has no record of writing this and will not overwrite it; move it or "
             "choose another --out");
    }
    for (const auto& input : {arguments.model, arguments.train, arguments.test}) {
      if (is_within(input, output))
        refuse(input, "the run would overwrite this; choose another --out");
    }
  }
  if (std::ranges::any_of(outputs, holds_something)) {
    if (arguments.overwrite) {
      for (const auto& output : outputs) fs::remove_all(output);
    } else if (!arguments.resume) {
      refuse(path_,
             "this folder holds an earlier run; continue it with --resume, replace it with "
             "--overwrite, or choose another --out");
    } else if (const auto changes = list_changes(earlier, settings, ", now "); !changes.empty()) {
      refuse(path_, "cannot resume, because the data or the settings have changed:" + changes);
    }
  }
  write_file(record, nlohmann::json{{"thaw-finetune", settings}}.dump(2) + "\n");
}

void write_file(const fs::path& path, std::string_view content) {
  const auto partial = fs::path(path) += ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << content;
  file.close();
  if (!file) refuse(path, std::string("cannot write this file: ") + std::strerror(errno));
  fs::rename(partial, path);
}

}  // namespace finetune
