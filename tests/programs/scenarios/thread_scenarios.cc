// Threads, cancellation and signal handlers, which enter and leave calls at awkward moments.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/programs/scenarios/mapped_file.h"
#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

// More threads than a process has rings. glibc makes each with clone3.
void ManyThreadsWriteAtOnce() {
  constexpr int kThreads = 300;
  const int log = Create("log", "", O_WRONLY | O_APPEND);
  pthread_barrier_t all;
  pthread_barrier_init(&all, nullptr, kThreads);
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, name = std::to_string(i)] {
      pthread_barrier_wait(&all);
      Put(name, name);
      Write(log, "x");
      CHECK(fdatasync(log) == 0 && Get(name) == name);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(Get("log") == string(kThreads, 'x'));
}

void Clone3MakesAProcess() {
  const int fd = Create("file");
  // struct clone_args, with only its exit signal set.
  uint64_t arguments[8] = {0, 0, 0, 0, SIGCHLD};
  const auto child = static_cast<pid_t>(syscall(SYS_clone3, arguments, sizeof(arguments)));
  if (child == 0) _exit(write(fd, "child ", 6) == 6 ? 0 : 1);
  CHECK(Wait(child) == 0);
  Write(fd, "parent");
  CHECK(Get("file") == "child parent");
}

void ForksWhileThreadsWork() {
  std::atomic<bool> stop = false;
  const auto churn = [&](const string& name) {
    while (!stop) {
      Put(name, name);
      CHECK(Get(name) == name && unlink(name.c_str()) == 0);
    }
  };
  std::thread first(churn, "first");
  std::thread second(churn, "second");
  const int log = Create("log");
  for (int i = 0; i < 20; ++i) {
    CHECK(InChild([&] { Write(log, "f"); }) == 0 && system("printf s >> spawned") == 0);
  }
  stop = true;
  first.join();
  second.join();
  CHECK(Get("log") == string(20, 'f') && Get("spawned") == string(20, 's'));
}

// Cancels a thread that runs the function for ever, and checks that its stack was unwound.
void Cancel(const std::function<void()>& function, useconds_t after_us) {
  struct Job {
    const std::function<void()>& function;
    bool unwound = false;
  } job{function};
  const auto run = [](void* erased) -> void* {
    struct Witness {
      Job& job;
      ~Witness() { job.unwound = true; }
    } witness{*static_cast<Job*>(erased)};
    while (true) witness.job.function();
  };
  pthread_t thread;
  CHECK(pthread_create(&thread, nullptr, run, &job) == 0);
  usleep(after_us);
  void* result = nullptr;
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
  CHECK(result == PTHREAD_CANCELED && job.unwound);
}

void BlockedCallsCanBeCancelled() {
  const int fd = Create("file");
  Gate never;
  Cancel([&] { never.Pass(); }, 20'000);
  Cancel([] { pause(); }, 20'000);
  const string outer = Elsewhere() + "/fifo";
  CHECK(mkfifo("fifo", 0600) == 0 && mkfifo(outer.c_str(), 0600) == 0);
  Cancel([] { open("fifo", O_RDONLY); }, 20'000);
  Cancel([&] { open(outer.c_str(), O_RDONLY); }, 20'000);

  struct flock all = {F_WRLCK, SEEK_SET, 0, 0, 0};
  CHECK(fcntl(open("file", O_RDWR), F_OFD_SETLK, &all) == 0);
  Cancel([&] { fcntl(fd, F_SETLKW, &all); }, 20'000);
}

void BusyCallsCanBeCancelled() {
  const int fd = Create("file", "", O_RDWR | O_APPEND);
  const string record(100, 'x');
  char byte = 0;
  for (useconds_t round = 0; round < 30; ++round) {
    Cancel([&] { Write(fd, record); }, round * 10);
    Cancel([&] { CHECK(pread(fd, &byte, 1, 0) >= 0); }, round * 10);
    Cancel([&] { CHECK(fdatasync(fd) == 0); }, round * 10);
    CHECK(StatOf(fd).st_size % 100 == 0 && ftruncate(fd, 0) == 0);
  }
}

// A timer's signal every 100 us, on a stack that is small but as large as libc asks.
void StartTicking(void (*handler)(int)) {
  const size_t bytes = SIGSTKSZ;
  const stack_t stack = {.ss_sp = malloc(bytes), .ss_flags = 0, .ss_size = bytes};
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  CHECK(sigaltstack(&stack, nullptr) == 0 && sigaction(SIGUSR1, &action, nullptr) == 0);
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGUSR1;
  timer_t timer = nullptr;
  const itimerspec often = {{0, 100'000}, {0, 100'000}};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &often, nullptr) == 0);
}

std::atomic<int> ticks = 0;

void HandlersUseFilesToo() {
  constexpr int kTicks = 500;
  static const int log = Create("log", "", O_WRONLY | O_APPEND);
  StartTicking([](int) {
    if (ticks == kTicks) return;
    const int saved = errno;
    struct stat info;
    CHECK(write(log, "h", 1) == 1 && stat("log", &info) == 0 && close(open("log", 0)) == 0);
    ++ticks;
    errno = saved;
  });
  off_t written = 0;
  for (; ticks < kTicks; written += 3) {
    Write(log, "abc");
    if (written % 300 == 0) Put("other", "x");
  }
  string rest = Get("log");
  CHECK(std::erase(rest, 'h') == kTicks && static_cast<off_t>(rest.size()) == written);
  for (size_t at = 0; at < rest.size(); ++at) CHECK(rest[at] == "abc"[at % 3]);
}

// More often than a process has rings or path buffers, so none may be lost for good.
void HandlersJumpOutOfCalls() {
  constexpr int kJumps = 1500;
  static sigjmp_buf back;
  static const int fd = Create("file", "", O_RDWR | O_APPEND);
  CHECK(symlink("file", "link") == 0);
  // A jump that restored the mask would let ticks pile up on the signal stack.
  if (sigsetjmp(back, 0) == 0) {
    StartTicking([](int) {
      if (++ticks <= kJumps) siglongjmp(back, 1);
    });
  }
  sigset_t none;
  CHECK(sigemptyset(&none) == 0 && sigprocmask(SIG_SETMASK, &none, nullptr) == 0);
  for (struct stat info; ticks <= kJumps;) {
    CHECK(write(fd, "0123456789", 10) == 10 && stat("link", &info) == 0);
  }
  signal(SIGUSR1, SIG_IGN);
  const string all = Get("file");
  CHECK(!all.empty() && all.size() % 10 == 0);
  for (size_t at = 0; at < all.size(); ++at) CHECK(all[at] == static_cast<char>('0' + at % 10));
}

// Such a write may happen or not, but the file and its mapping must agree on that.
void HandlersJumpOutOfWritesToMappedFiles() {
  constexpr int kFiles = 500;
  static sigjmp_buf back;
  static std::atomic<bool> armed = false;
  std::vector<std::pair<int, const char*>> files;
  for (int number = 0; number < kFiles; ++number) {
    const int fd = Create(std::to_string(number), string(kPage, '-'));
    files.emplace_back(fd, Map(fd, kPage, PROT_READ, MAP_SHARED));
  }
  static std::atomic<int> current = 0;
  if (sigsetjmp(back, 1) == 0) {
    StartTicking([](int) {
      if (armed.exchange(false)) siglongjmp(back, 1);
    });
  } else {
    ++current;
  }
  for (uint64_t count = 0; current < kFiles; ++count) {
    const auto [fd, mapped] = files[current];
    CHECK(mapped[sizeof(count)] == '-' && pwrite(fd, &count, sizeof(count), 0) == sizeof(count));
    if (count == 100) armed = true;
  }
  signal(SIGUSR1, SIG_IGN);
  int pauses = 0;
  for (const auto& [fd, mapped] : files) {
    for (; ReadAt(fd, kPage, 0) != string(mapped, kPage); usleep(10'000)) CHECK(++pauses < 2000);
  }
}

void LongAppendsStayWhole() {
  constexpr std::array<size_t, 4> kSizes{100, 300'000, 1'000'001, 3'500'000};
  constexpr int kRounds = 8;
  Put("log", "");
  std::vector<pid_t> children;
  for (size_t writer = 0; writer < kSizes.size(); ++writer) {
    children.push_back(Fork([&] {
      const int fd = open("log", O_RDWR | O_APPEND);
      const string record(kSizes[writer], static_cast<char>(writer));
      for (int round = 0; round < kRounds; ++round) {
        Write(fd, record);
        const auto bytes = static_cast<off_t>(record.size());
        CHECK(ReadAt(fd, record.size(), lseek(fd, 0, SEEK_CUR) - bytes) == record);
      }
    }));
  }
  for (const pid_t child : children) CHECK(Wait(child) == 0);
  const string all = Get("log");
  size_t records = 0;
  for (size_t at = 0; at < all.size(); ++records) {
    const size_t end = at + kSizes.at(all[at]);
    CHECK(end <= all.size() && all.find_first_not_of(all[at], at) >= end);
    at = end;
  }
  CHECK(records == kSizes.size() * kRounds);
}

}  // namespace

Scenarios ThreadScenarios() {
  return {SCENARIO(ManyThreadsWriteAtOnce),  SCENARIO(Clone3MakesAProcess),
          SCENARIO(ForksWhileThreadsWork),   SCENARIO(BlockedCallsCanBeCancelled),
          SCENARIO(BusyCallsCanBeCancelled), SCENARIO(HandlersUseFilesToo),
          SCENARIO(HandlersJumpOutOfCalls),  SCENARIO(HandlersJumpOutOfWritesToMappedFiles),
          SCENARIO(LongAppendsStayWhole)};
}

}  // namespace evfs::scenario
