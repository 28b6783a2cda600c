#include "evfs/cli/child.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "evfs/base/log.h"

namespace evfs::cli {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;

[[noreturn]] void Exec(const std::string& starter, const std::vector<std::string>& command) {
  std::vector<const char*> argv = {"evfs-exec", "--"};
  for (const std::string& word : command) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  auto* const* const words = const_cast<char* const*>(argv.data());
  execv(starter.c_str(), words);
  Log("cannot run {}: {}; static programs need it in the same folder as evfs", starter,
      strerror(errno));
  execvp(words[2], words + 2);
  const int error = errno;
  Log("cannot run {:?}: {}; check the command's name and PATH", command[0], strerror(error));
  _exit(error == ENOENT ? kExitNotFound : kExitCannotRun);
}

// A terminal signals the whole foreground group, so the command has these already.
bool FromTerminal(const siginfo_t& info) {
  return info.si_code == SI_KERNEL && (info.si_signo == SIGINT || info.si_signo == SIGQUIT);
}

}  // namespace

Result<int> RunChild(const std::string& starter, const std::vector<std::string>& command) {
  sigset_t watched;
  sigset_t inherited_mask;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&watched, number);
  }
  sigprocmask(SIG_BLOCK, &watched, &inherited_mask);
  const sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);

  const pid_t child = fork();
  if (child < 0)
    return Fail(errno, "cannot start a process: {}; check 'ulimit -u'", strerror(errno));
  if (child == 0) {
    signal(SIGCHLD, inherited_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    Exec(starter, command);
  }

  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    siginfo_t info;
    const int number = sigwaitinfo(&watched, &info);
    if (number > 0 && number != SIGCHLD && !FromTerminal(info)) kill(child, number);
  }
  return status;
}

void DieBySignal(int number) {
  // Our core file would replace the command's.
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
  _exit(kExitSignalBase + number);
}

}  // namespace evfs::cli
