// The cases of this suite run on several ranks by starting the suite again under mpiexec, with a
// filter for cases that are otherwise hidden.
#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thaw/parallel.h>

#include "support/testing.h"

namespace thaw::testing {

struct Job {
  bool succeeded;
  std::string output;
  int status;
};

inline Job run_job(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](auto& word) { return word.data(); });

  const TempDir dir;
  const auto log = dir / "output";
  const pid_t child = fork();
  if (child == 0) {
    const int output = creat(log.c_str(), 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  int status = 0;
  REQUIRE((child > 0 && waitpid(child, &status, 0) == child));
  return {status == 0, read_bytes(log), WIFEXITED(status) ? WEXITSTATUS(status) : -1};
}

/// `variables` are NAME=VALUE. A job that hangs is ended after two minutes, and has failed.
inline Job launch(int ranks, const std::string& filter,
                  const std::vector<std::string>& variables = {}) {
  std::vector<std::string> words{"env", "MPIEXEC_TIMEOUT=120"};
  words.insert(words.end(), variables.begin(), variables.end());
  words.insert(words.end(), {THAW_MPIEXEC, "-n", std::to_string(ranks), THAW_TEST_PROGRAM,
                             "--order", "decl", filter});
  return run_job(std::move(words));
}

/// For the hidden cases that share a job.
inline const parallel::World& shared_world() {
  static const parallel::World world([] {
    const char* const given = std::getenv("DEVICE_BUFFERS");
    return parallel::WorldOptions{.device_buffers =
                                      given ? std::optional(*given == '1') : std::nullopt};
  }());
  return world;
}

}  // namespace thaw::testing
