#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <ostream>
#include <string_view>
#include <thread>

namespace evfs::test {
namespace {

using Clock = std::chrono::steady_clock;

void Require(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::abort();
}

// Returns the writing end.
UniqueFd MakePipe(UniqueFd& reader) {
  int ends[2];
  Require(pipe2(ends, O_CLOEXEC) == 0, "pipe2");
  Require(fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0, "fcntl");
  reader = UniqueFd(ends[0]);
  return UniqueFd(ends[1]);
}

void Drain(UniqueFd& pipe, std::string& text) {
  std::array<char, 16384> buffer;
  while (pipe.valid()) {
    const ssize_t count = read(pipe.get(), buffer.data(), buffer.size());
    if (count < 0) return;
    if (count == 0) pipe = UniqueFd();
    text.append(buffer.data(), count);
  }
}

Arguments Variables(const Environment& added) {
  Arguments variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with("EVFS_") || name == "LD_PRELOAD" || added.contains(name)) continue;
    variables.emplace_back(text);
  }
  for (const auto& [name, value] : added) variables.push_back(name + "=" + value);
  return variables;
}

std::vector<char*> Pointers(const Arguments& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << (outcome.timed_out ? "timed out, " : "") << "exit status " << outcome.status
                << "\n--- stdout\n"
                << outcome.out << "--- stderr\n"
                << outcome.err;
}

Process::Process(const Command& command) : deadline_(Clock::now() + command.timeout) {
  const Arguments variables = Variables(command.environment);
  const std::vector<char*> argv = Pointers(command.arguments);
  const std::vector<char*> envp = Pointers(variables);
  const UniqueFd out = MakePipe(out_);
  const UniqueFd err = MakePipe(err_);
  const UniqueFd input(open("/dev/null", O_RDONLY | O_CLOEXEC));

  pid_ = fork();
  Require(pid_ >= 0, "fork");
  if (pid_ == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
    dup2(input.get(), STDIN_FILENO);
    dup2(out.get(), STDOUT_FILENO);
    dup2(err.get(), STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    if (command.directory.empty() || chdir(command.directory.c_str()) == 0) {
      execvpe(argv[0], argv.data(), envp.data());
    }
    std::perror(argv[0]);
    _exit(127);
  }
  setpgid(pid_, pid_);
  pidfd_ = UniqueFd(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
  Require(pidfd_.valid(), "pidfd_open");
}

Process::~Process() {
  if (!running_) return;
  kill(-pid_, SIGKILL);
  Reap();
}

void Process::Reap() {
  int status = 0;
  Require(TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)) == pid_, "waitpid");
  outcome_.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  running_ = false;
}

void Process::Advance() {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
  pollfd events[] = {{pidfd_.get(), POLLIN, 0}, {out_.get(), POLLIN, 0}, {err_.get(), POLLIN, 0}};
  if (left.count() > 0) {
    poll(events, std::size(events), static_cast<int>(left.count()));
  } else {
    outcome_.timed_out = true;
    kill(-pid_, SIGKILL);
  }
  if (outcome_.timed_out || events[0].revents != 0) Reap();
  Drain(out_, outcome_.out);
  Drain(err_, outcome_.err);
}

bool Process::WaitForOutput(const std::string& text) {
  while ((outcome_.out + outcome_.err).find(text) == std::string::npos) {
    if (!running_) return false;
    Advance();
  }
  return true;
}

Outcome Process::Wait() {
  while (running_) Advance();
  return outcome_;
}

Outcome Execute(const Command& command) { return Process(command).Wait(); }

bool Eventually(const std::function<bool()>& condition, std::chrono::seconds timeout) {
  const auto deadline = Clock::now() + timeout;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

bool IsRunning(pid_t pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("State:")) return line.find("zombie") == std::string::npos;
  }
  return false;
}

}  // namespace evfs::test
