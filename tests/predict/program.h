// Runs thaw-predict as a user would.
#pragma once

#include <cstdlib>

#include <sys/wait.h>

#include "support/testing.h"

namespace finetune::predict::testing {

using namespace thaw::testing;
using Flags = std::vector<std::string>;
using Json = nlohmann::ordered_json;

struct Answers {
  int status = 0;
  std::vector<Json> rows;
  std::string messages;
};

/// For the shell.
inline std::string command_of(const std::string& program, const Flags& flags) {
  std::string command = "env OMP_NUM_THREADS=1 TERM=xterm '" + program + "'";
  for (const std::string& flag : flags) command += " '" + flag + "'";
  return command;
}

struct Program {
  /// Runs `script` in the folder, and reads the files "out" and "messages" that it leaves there.
  Answers shell(const std::string& script) const {
    folder.write("out", "");
    // NOLINTNEXTLINE(bugprone-command-processor): the cases are pipelines.
    const int status = std::system(("cd '" + folder.path().string() + "' && " + script).c_str());
    Answers answers{WEXITSTATUS(status), {}, read_bytes(folder / "messages")};
    std::istringstream lines(read_bytes(folder / "out"));
    for (std::string line; std::getline(lines, line);) answers.rows.push_back(Json::parse(line));
    return answers;
  }

  std::string command(Flags flags = {}) const {
    if (std::ranges::count(flags, "--model") == 0) flags.insert(flags.end(), {"--model", "model"});
    return command_of(PREDICT_PROGRAM, flags);
  }

  Answers run(const std::string& input, const Flags& flags = {}) const {
    folder.write("input", input);
    return shell(command(flags) + " <input >out 2>messages");
  }

  std::vector<Json> predict(const std::string& input, const Flags& flags = {}) const {
    const Answers answers = run(input, flags);
    INFO(answers.messages);
    REQUIRE(answers.status == 0);
    return answers.rows;
  }

  TempDir folder;
};

}  // namespace finetune::predict::testing
