#include "evfs/cli/background.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "evfs/base/log.h"
#include "evfs/base/scheduling.h"
#include "evfs/cli/control_group.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"
#include "evfs/engine/doors.h"
#include "evfs/engine/serve.h"

namespace evfs::cli {
namespace {

// The descriptors that a detached engine starts with, after the standard three.
constexpr int kReportFd = 3;
constexpr int kLockFd = 4;
using Descriptors = std::array<int, kLockFd + 1>;

// The kernel may release a killed engine's device a moment after its lock.
constexpr std::chrono::milliseconds kBusyGrace{500};
constexpr std::chrono::milliseconds kBusyRetryInterval{50};

// How the start went. Sent once through a pipe, and small enough to arrive whole.
struct Report {
  int code = 0;
  std::array<char, 2048> message = {};
};

void SendReport(const Status& status) {
  Report report{.code = status.code()};
  std::string_view(status.message()).copy(report.message.data(), report.message.size() - 1);
  if (write(kReportFd, &report, sizeof(report)) < 0) Log("the engine's starter has gone");
  close(kReportFd);
}

Result<UniqueFd> OpenLog(const std::string& path) {
  UniqueFd log(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (log.valid()) return log;
  return Fail(errno, "cannot write {}: {}; set EVFS_RUNTIME_DIR to another folder", path,
              strerror(errno));
}

void ResetSignals() {
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

// The engine serves every program, so what the first one imposed on itself must not bind it.
void LiftLimits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  cpu_set_t all;
  memset(&all, 0xff, sizeof(all));
  SetProcessors(all);
}

// Makes `sources` descriptors 0, 1, 2 and so on, and closes all others.
void KeepOnly(Descriptors sources) {
  const int count = static_cast<int>(sources.size());
  for (int& source : sources) source = fcntl(source, F_DUPFD, count);
  for (int target = 0; target < count; ++target) dup2(sources[target], target);
  closefrom(count);
}

[[noreturn]] void BecomeEngine(const std::string& program, const Settings& settings,
                               const Descriptors& descriptors) {
  // The second fork leaves an orphan that leads no session, and so never gains a terminal.
  setsid();
  if (fork() != 0) _exit(0);
  ResetSignals();
  LiftLimits();
  LeaveServiceGroup();
  KeepOnly(descriptors);
  umask(077);
  unsetenv("LD_PRELOAD");
  ExportSettings(settings);
  MakePathVariablesAbsolute();
  if (chdir("/") == 0) {
    execl(program.c_str(), "evfs", "serve", "--detached", settings.device.c_str(), nullptr);
  }
  SendReport(Fail(errno, "cannot run {}: {}; build EvFS again", program, strerror(errno)));
  _exit(1);
}

Status Launch(const Settings& settings, const EngineLock& lock) {
  TRY_ASSIGN(const std::string program, ProgramPath());
  TRY_ASSIGN(const std::string log_path, EngineLogPath(settings.device));
  TRY_ASSIGN(const UniqueFd log, OpenLog(log_path));
  const auto cannot_start = [] {
    return Fail(errno, "cannot start an engine: {}; check 'ulimit -a'", strerror(errno));
  };

  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  int ends[2];
  if (!null.valid() || pipe2(ends, O_CLOEXEC) != 0) return cannot_start();
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  const pid_t child = fork();
  if (child < 0) return cannot_start();
  if (child == 0) {
    BecomeEngine(program, settings, {null.get(), log.get(), log.get(), writer.get(), lock.fd()});
  }
  writer = UniqueFd();
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));

  Report report;
  if (TEMP_FAILURE_RETRY(read(reader.get(), &report, sizeof(report))) != sizeof(report)) {
    return Fail(EIO, "the engine for {} ended while starting; see {}", settings.device, log_path);
  }
  return report.code == 0 ? Status() : Status(report.code, report.message.data());
}

// Root's programs may give up their user, and then cannot start the next engine. So the engine is
// this process's child, and this returns only there.
void ForkAndKeep(const Settings& settings) {
  const pid_t engine = fork();
  if (engine <= 0) return;
  prctl(PR_SET_NAME, "evfs-keeper");
  close(kReportFd);
  close(kLockFd);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(engine, &status, 0));
  if (WIFSIGNALED(status) && engine::HasDependents(settings.device)) {
    Log("engine {} got SIG{}; starting another", engine, sigabbrev_np(WTERMSIG(status)));
    std::this_thread::sleep_for(kBusyRetryInterval);
    if (const Status started = StartEngine(settings); !started.ok()) LogLine(started.message());
  }
  _exit(0);
}

}  // namespace

Status StartEngine(const Settings& settings) {
  const auto query = [&settings] { return Status(QueryEngine(settings.device).status()); };
  TRY_ASSIGN(const auto lock, EngineLock::AskOrTake(settings.device, query));
  if (!lock) return {};
  const auto deadline = std::chrono::steady_clock::now() + kBusyGrace;
  while (true) {
    Status started = Launch(settings, *lock);
    if (started.code() != EBUSY || std::chrono::steady_clock::now() > deadline) return started;
    std::this_thread::sleep_for(kBusyRetryInterval);
  }
}

Status ServeDetached(const Settings& settings) {
  struct stat report = {};
  if (fstat(kReportFd, &report) != 0 || !S_ISFIFO(report.st_mode)) {
    return Fail(EINVAL, "--detached is for evfs's own use; use --background");
  }
  // A starter that was killed must not take the engine with it.
  signal(SIGPIPE, SIG_IGN);
  EngineLock lock{UniqueFd(kLockFd)};
  TRY_ASSIGN(const std::string log_path, EngineLogPath(settings.device));
  TRY(LogToFile(log_path));
  if (geteuid() == 0) ForkAndKeep(settings);
  const auto on_folder_restored = [&] {
    lock.Restore(settings.device);
    if (const Result<std::string> path = EngineLogPath(settings.device); path.ok())
      std::ignore = LogToFile(*path);
  };
  bool ready = false;
  const auto on_ready = [&] {
    ready = true;
    lock.SetUnsynced(true);
    LogAt(LogLevel::kInfo, "engine {} serves {} with a cache of {}; {}", getpid(), settings.device,
          FormatSize(settings.cache_bytes), DescribeVersion());
    SendReport({});
  };
  const Status served = Serve(
      settings,
      {.leave_when_unused = true, .on_ready = on_ready, .on_folder_restored = on_folder_restored});
  if (!ready) SendReport(served);
  TRY(served);
  lock.SetUnsynced(false);
  LogAt(LogLevel::kInfo, "engine {} has left, with everything durable", getpid());
  return {};
}

}  // namespace evfs::cli
