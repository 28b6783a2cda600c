// Running other programs, with a time limit and their output collected.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "tests/support/effort.h"

namespace evfs::test {

using Arguments = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

struct Command {
  // Looked up in PATH.
  Arguments arguments = {};
  // Added to this process's environment, which first loses LD_PRELOAD and every EVFS_ variable.
  Environment environment = {};
  // Empty for the current one.
  std::string directory = {};
  std::chrono::seconds timeout{120 * Effort()};
};

struct Outcome {
  // As a shell reports it: 128 + N after signal N, and 127 if the program could not be run.
  int status = -1;
  bool timed_out = false;
  std::string out = {};
  std::string err = {};

  bool ok() const { return status == 0 && !timed_out; }
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// A running command, in a process group of its own, with /dev/null as its input. The group is
// killed if the command outlives its time limit or this object.
class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // Returns true once the command has printed `text` on either stream; false if it ends first.
  bool WaitForOutput(const std::string& text);
  Outcome Wait();

 private:
  // Blocks until there is more output or the command ends.
  void Advance();
  void Reap();

  std::chrono::steady_clock::time_point deadline_;
  pid_t pid_ = -1;
  bool running_ = true;
  UniqueFd pidfd_;
  UniqueFd out_;
  UniqueFd err_;
  Outcome outcome_;
};

Outcome Execute(const Command& command);

// Whether `condition` comes to hold within `timeout`.
bool Eventually(const std::function<bool()>& condition,
                std::chrono::seconds timeout = std::chrono::seconds(30));

// False for a process that is gone or waits only to be reaped.
bool IsRunning(pid_t pid);

}  // namespace evfs::test
