// Runs thaw-finetune as a user would, and reads what it prints.
#pragma once

#include <csignal>

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/testing.h"

namespace finetune::testing {

struct Outcome {
  int status = 0;      ///< As a shell gives it.
  std::string output;  ///< Both stdout and stderr.
};

struct RunOptions {
  std::string signal_after;  ///< Once this has been printed, `signal` is sent.
  int signal = 0;
  bool terminal = false;          ///< Gives the program a pseudo-terminal in place of a pipe.
  int ranks = 0;                  ///< Runs so many under mpiexec.
  bool signal_last_rank = false;  ///< Sends `signal` to that one, and not to mpiexec.
  std::string shell;  ///< Run before the program by each rank, which knows itself as $PMI_RANK.
};

inline Outcome run_program(std::vector<std::string> arguments, RunOptions options = {}) {
  const thaw::testing::TempDir pids;
  arguments.insert(arguments.begin(),
                   {"sh", "-c", "echo $$ >\"$0/rank$PMI_RANK\"\n" + options.shell + "\nexec \"$@\"",
                    pids / "", FINETUNE_PROGRAM});
  if (options.ranks > 0) {
    arguments.insert(arguments.begin(), {THAW_MPIEXEC, "-n", std::to_string(options.ranks)});
  }
  arguments.insert(arguments.begin(),
                   {"env", "OMP_NUM_THREADS=1", "TERM=xterm", "MPIEXEC_TIMEOUT=300"});
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (auto& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  int ends[2] = {-1, -1};
  if (options.terminal) {
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY);
    REQUIRE((ends[0] >= 0 && grantpt(ends[0]) == 0 && unlockpt(ends[0]) == 0));
    ends[1] = open(ptsname(ends[0]), O_WRONLY | O_NOCTTY);
  } else {
    REQUIRE(pipe(ends) == 0);
  }
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    execvp(argv[0], argv.data());
    _exit(127);
  }
  REQUIRE(child > 0);
  close(ends[1]);

  Outcome outcome;
  char block[256];
  for (ssize_t size = 0; (size = read(ends[0], block, sizeof block)) > 0;) {
    outcome.output.append(block, static_cast<size_t>(size));
    if (options.signal != 0 && outcome.output.find(options.signal_after) != std::string::npos) {
      const auto last = pids / ("rank" + std::to_string(options.ranks - 1));
      kill(options.signal_last_rank ? std::stoi(thaw::testing::read_bytes(last)) : child,
           std::exchange(options.signal, 0));
    }
  }
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return outcome;
}

}  // namespace finetune::testing
