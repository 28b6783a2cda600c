// Record locks, open-file locks and flock(), between processes.
#include <sys/file.h>
#include <sys/time.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <thread>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

enum Kind : uint8_t { kProcess, kOpenFile, kWhole };

int Lock(int fd, Kind kind, bool wait, off_t byte = 0) {
  if (kind == kWhole) return flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB);
  struct flock range = {F_WRLCK, SEEK_SET, byte, 1, 0};
  if (kind == kProcess) return fcntl(fd, wait ? F_SETLKW : F_SETLK, &range);
  return fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range);
}

int OpenFile() { return open("file", O_RDWR | O_CREAT, 0644); }

bool IsFree(Kind kind) {
  return InChild([kind] { _exit(Lock(OpenFile(), kind, false) == 0 ? 0 : 1); }) == 0;
}

pid_t StartHolder(Kind kind) {
  Gate held;
  const pid_t holder = Fork([&] {
    CHECK(Lock(OpenFile(), kind, false) == 0);
    held.Open();
    sleep(60);
  });
  held.Pass();
  return holder;
}

void DeathWakesAWaiter() {
  for (const Kind kind : {kProcess, kOpenFile, kWhole}) {
    const pid_t holder = StartHolder(kind);
    const int fd = OpenFile();
    CHECK_FAILS(Lock(fd, kind, false), EAGAIN);
    const pid_t killer = Fork([&] {
      usleep(20'000);
      kill(holder, SIGKILL);
    });
    CHECK(Lock(fd, kind, true) == 0);
    CHECK(Wait(holder) == 128 + SIGKILL && Wait(killer) == 0 && close(fd) == 0);
  }
}

// Once wait() has returned, not merely soon after.
void LocksOfTheDeadAreFree() {
  for (int round = 0; round < 20; ++round) {
    for (const Kind kind : {kProcess, kOpenFile, kWhole}) {
      const int fd = OpenFile();
      const pid_t holder = StartHolder(kind);
      CHECK(kill(holder, SIGKILL) == 0 && Wait(holder) == 128 + SIGKILL);
      CHECK(Lock(fd, kind, false) == 0 && close(fd) == 0);
    }
  }
}

void TheHolderIsNamed() {
  const pid_t holder = StartHolder(kProcess);
  struct flock range = {F_RDLCK, SEEK_SET, 0, 0, 0};
  CHECK(fcntl(OpenFile(), F_GETLK, &range) == 0);
  CHECK(range.l_type == F_WRLCK && range.l_pid == holder && range.l_len == 1);
  CHECK(kill(holder, SIGKILL) == 0);
}

void AnyCloseDropsOnlyProcessLocks() {
  for (const Kind kind : {kProcess, kOpenFile, kWhole}) {
    const int fd = OpenFile();
    CHECK(Lock(fd, kind, false) == 0 && !IsFree(kind));
    CHECK(close(OpenFile()) == 0 && IsFree(kind) == (kind == kProcess));
    CHECK(close(fd) == 0 && IsFree(kind));
  }
}

void AChildKeepsTheLocksOfAnOpenFile() {
  for (const Kind kind : {kOpenFile, kWhole}) {
    const int fd = OpenFile();
    CHECK(Lock(fd, kind, false) == 0);
    Gate done;
    const pid_t child = Fork([&] { done.Pass(); });
    CHECK(close(fd) == 0 && !IsFree(kind));
    done.Open();
    CHECK(Wait(child) == 0 && IsFree(kind));
  }
}

void LocksLastThroughExec() {
  int ends[2];
  CHECK(pipe(ends) == 0);
  const pid_t holder = Fork([&] {
    CHECK(Lock(OpenFile(), kProcess, false) == 0 && dup2(ends[1], 1) == 1);
    execlp("sh", "sh", "-c", "echo; exec sleep 60", nullptr);
  });
  CHECK(Read(ends[0], 1) == "\n" && !IsFree(kProcess));
  CHECK(kill(holder, SIGKILL) == 0 && Wait(holder) == 128 + SIGKILL && IsFree(kProcess));
}

void ASignalEndsAWait() {
  const pid_t holder = StartHolder(kProcess);
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0);
  const pid_t pest = Fork([] {
    while (usleep(5000) == 0 && kill(getppid(), SIGUSR1) == 0) {
    }
  });
  CHECK_FAILS(Lock(OpenFile(), kProcess, true), EINTR);
  CHECK(kill(pest, SIGKILL) == 0 && kill(holder, SIGKILL) == 0 && Wait(holder) == 128 + SIGKILL);
  CHECK(IsFree(kProcess));
}

// More of them than a process has rings.
void WaitersHoldUpNoOtherThread() {
  constexpr int kThreads = 300;
  for (const Kind kind : {kOpenFile, kWhole}) {
    const int held = OpenFile();
    CHECK(Lock(held, kind, false) == 0);
    std::atomic<int> waiting = 0;
    std::atomic<int> holders = 0;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    while (threads.size() < kThreads) {
      threads.emplace_back([&] {
        const int fd = OpenFile();
        ++waiting;
        CHECK(Lock(fd, kind, true) == 0 && ++holders == 1 && --holders == 0 && close(fd) == 0);
      });
    }
    while (waiting != kThreads) usleep(1000);
    usleep(200'000);
    const int other = Create("other", "busy");
    CHECK(fsync(other) == 0 && close(other) == 0 && unlink("other") == 0 && close(held) == 0);
  }
}

void AWaitThatIsJumpedOutOfTakesNoLock() {
  static sigjmp_buf before;
  const pid_t holder = StartHolder(kWhole);
  const int fd = OpenFile();
  signal(SIGUSR1, [](int) { siglongjmp(before, 1); });
  if (sigsetjmp(before, 1) == 0) {
    Fork([] { CHECK(usleep(100'000) == 0 && kill(getppid(), SIGUSR1) == 0); });
    Lock(fd, kWhole, true);
    CHECK(!"the wait returned");
  }
  CHECK(kill(holder, SIGKILL) == 0 && Wait(holder) == 128 + SIGKILL && IsFree(kWhole));
}

void ADeadlockIsRefused() {
  constexpr int kRefused = 7;
  Gate gates[2];
  const auto cross = [&](int own) {
    const int fd = OpenFile();
    CHECK(Lock(fd, kProcess, false, own) == 0);
    gates[own].Open();
    gates[1 - own].Pass();
    if (Lock(fd, kProcess, true, 1 - own) == 0) return;
    CHECK(errno == EDEADLK);
    _exit(kRefused);
  };
  const pid_t first = Fork([&] { cross(0); });
  const pid_t second = Fork([&] { cross(1); });
  CHECK(Wait(first) + Wait(second) == kRefused);
}

}  // namespace

Scenarios LockScenarios() {
  return {SCENARIO(DeathWakesAWaiter),
          SCENARIO(LocksOfTheDeadAreFree),
          SCENARIO(TheHolderIsNamed),
          SCENARIO(AnyCloseDropsOnlyProcessLocks),
          SCENARIO(AChildKeepsTheLocksOfAnOpenFile),
          SCENARIO(LocksLastThroughExec),
          SCENARIO(ASignalEndsAWait),
          SCENARIO(WaitersHoldUpNoOtherThread),
          SCENARIO(AWaitThatIsJumpedOutOfTakesNoLock),
          SCENARIO(ADeadlockIsRefused)};
}

}  // namespace evfs::scenario
