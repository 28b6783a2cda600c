// The library's tables start small and grow, and a fork leaves out what the child can do without.
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <sstream>

#include "tests/programs/call_filter.h"
#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

constexpr int kHigh = 3000;
constexpr size_t kPage = 4096;

void Limit(int resource, rlim_t most) {
  rlimit limit = {};
  CHECK(getrlimit(resource, &limit) == 0);
  limit.rlim_cur = most;
  CHECK(setrlimit(resource, &limit) == 0);
}

// The number after `key`, in the first place after `from`.
size_t NumberIn(const std::string& text, const std::string& key, size_t from = 0) {
  const size_t at = text.find(key, from);
  CHECK(at != std::string::npos);
  return std::stoul(text.substr(at + key.size()));
}

size_t WritableBytes() { return NumberIn(Get("/proc/self/status"), "VmData:") * 1024; }

// The mapping that holds `address`, and how much of it is present.
struct Region {
  uintptr_t start = 0;
  uintptr_t end = 0;
  size_t present_bytes = 0;
  size_t changed_bytes = 0;
};
Region RegionAt(uintptr_t address) {
  const std::string all = Get("/proc/self/smaps");
  for (size_t line = 0;; line = all.find('\n', line) + 1) {
    CHECK(line < all.size());
    Region region;
    char dash = 0;
    std::istringstream(all.substr(line, 40)) >> std::hex >> region.start >> dash >> region.end;
    if (dash != '-' || address < region.start || address >= region.end) continue;
    region.present_bytes = NumberIn(all, "Rss:", line) * 1024;
    region.changed_bytes = NumberIn(all, "Anonymous:", line) * 1024;
    return region;
  }
}

// All of it counts against the commit limit, in each of a server's processes.
void AnOrdinaryProcessReservesLittle() {
  Write(Create("file"), "x");
  CHECK(InChild([] {
          CHECK(Get("file") == "x");
          CHECK(WritableBytes() < (size_t{3} << 20));
        }) == 0);
}

void ThousandsOfFilesPassToChildren() {
  Limit(RLIMIT_NOFILE, kHigh + 100);
  int last = 0;
  while (last < kHigh) last = Create(std::to_string(last));
  Write(last, "a");
  CHECK(InChild([last] { Write(last, "b"); }) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, last, kHigh + 50);
  const std::string script =
      "echo -n c >&" + std::to_string(last) + "; echo -n d >&" + std::to_string(kHigh + 50);
  const char* const words[] = {"bash", "-ec", script.c_str(), nullptr};
  pid_t child = 0;
  CHECK(posix_spawnp(&child, "bash", &actions, nullptr, const_cast<char**>(words), environ) == 0);
  CHECK(Wait(child) == 0);
  CHECK(ReadAt(last, 9, 0) == "abcd");
  CHECK_FAILS(write(kHigh + 50, "x", 1), EBADF);
}

// Each takes descriptors of the library's own.
void ManyWatchersSurviveASpawn() {
  Limit(RLIMIT_NOFILE, kHigh + 100);
  std::vector<int> instances;
  for (int number = kHigh; number < kHigh + 40; ++number) {
    const int low = inotify_init1(IN_CLOEXEC);
    CHECK(dup3(low, number, O_CLOEXEC) == number && close(low) == 0);
    CHECK(inotify_add_watch(number, ".", IN_CREATE) >= 0);
    instances.push_back(number);
  }
  CHECK(system("true > made") == 0);  // NOLINT(cert-env33-c)
  for (const int instance : instances) CHECK(Read(instance, 99).find("made") != std::string::npos);
}

void ATableThatCannotGrowChangesNothing() {
  Limit(RLIMIT_NOFILE, kHigh + 100);
  const int file = Create("file", "file");
  const int other = Create(Elsewhere() + "/other", "other");
  CHECK(dup2(other, kHigh) == kHigh);
  Limit(RLIMIT_DATA, WritableBytes() + (size_t{1} << 20));
  CHECK_FAILS(dup2(file, kHigh), ENOMEM);
  CHECK(ReadAt(kHigh, 9, 0) == "other");
  CHECK_FAILS(fcntl(file, F_DUPFD, kHigh), ENOMEM);
  CHECK_FAILS(fcntl(kHigh + 1, F_GETFD), EBADF);
  CHECK(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, file, 0) == MAP_FAILED && errno == ENOMEM);
  Limit(RLIMIT_DATA, RLIM_INFINITY);
  CHECK(dup2(file, kHigh) == kHigh && ReadAt(kHigh, 9, 0) == "file");
}

void AProgramWithNoRoomForItsFilesSaysSo() {
  Limit(RLIMIT_NOFILE, kHigh + 100);
  const int low = Create("low");
  int last = 0;
  while (last < kHigh) last = Create(std::to_string(last));
  CHECK(dup2(last, low) == low && close_range(low + 1, last, 0) == 0);
  const std::string log = Elsewhere() + "/log";
  const pid_t child = Fork([&] {
    CHECK(dup2(Create(log), STDERR_FILENO) == STDERR_FILENO);
    CHECK(ptrace(PTRACE_TRACEME) == 0 && execl("/bin/true", "true", nullptr) == 0);
  });
  // It stops after the exec, which so small a limit would fail.
  const rlimit small = {8 << 20, 8 << 20};
  CHECK(waitpid(child, nullptr, 0) == child && prlimit(child, RLIMIT_DATA, &small, nullptr) == 0);
  CHECK(ptrace(PTRACE_DETACH, child, nullptr, nullptr) == 0 && Wait(child) != 0);
  CHECK(Get(log).find("cannot take over descriptor " + std::to_string(low)) != std::string::npos);
}

void ForksShedCodeButNotADebuggersChanges() {
  const auto in_libc = reinterpret_cast<uintptr_t>(&posix_spawn);
  const Region code = RegionAt(in_libc);
  for (uintptr_t at = code.start; at < code.end; at += kPage) {
    (void)*reinterpret_cast<volatile char*>(at);
  }
  // After the end of the code.
  const volatile char& spare = *reinterpret_cast<char*>(code.end - 1);
  const char mark = static_cast<char>(~spare);
  CHECK(pwrite(open("/proc/self/mem", O_WRONLY), &mark, 1, static_cast<off_t>(code.end - 1)) == 1);
  const Region before = RegionAt(in_libc);
  const int file = Create("file");
  for (int child = 0; child < 20; ++child) CHECK(InChild([file] { Write(file, "x"); }) == 0);
  const Region after = RegionAt(in_libc);
  CHECK(spare == mark && after.changed_bytes == before.changed_bytes);
  CHECK(after.present_bytes < before.present_bytes);
  CHECK(Get("file") == std::string(20, 'x'));
}

// A poller that nobody woke would serve two a second, so this would outlast the scenario's limit.
void CallASleepingPoller() {
  for (int call = 0; call < 200; ++call) {
    usleep(2000);
    CHECK(chmod(".", 0700 + call % 2) == 0);
  }
}

void TheBellRingsWhenItsNumberIsTaken() {
  Put("file", "");
  const int own = Create(Elsewhere() + "/file");
  int bells = 0;
  for (int fd = 480; fd < 500; ++fd) {
    const std::string link = "/proc/self/fd/" + std::to_string(fd);
    bells += access(link.c_str(), F_OK) == 0 && LinkTarget(link) == "anon_inode:[timerfd]";
    CHECK(dup2(own, fd) == fd);
  }
  CallASleepingPoller();
  CHECK(bells != 0 && StatOf(own).st_size == 0);
}

void TheBellRingsOnAKernelThatCannotSetTicks() {
  CHECK(test::Filter(SYS_ioctl, SECCOMP_RET_ERRNO | ENOTTY));
  CallASleepingPoller();
}

}  // namespace

Scenarios TableScenarios() {
  return {SCENARIO(AnOrdinaryProcessReservesLittle),
          SCENARIO(ThousandsOfFilesPassToChildren),
          SCENARIO(ManyWatchersSurviveASpawn),
          SCENARIO(ATableThatCannotGrowChangesNothing),
          SCENARIO(AProgramWithNoRoomForItsFilesSaysSo),
          SCENARIO(ForksShedCodeButNotADebuggersChanges),
          SCENARIO(TheBellRingsWhenItsNumberIsTaken),
          SCENARIO(TheBellRingsOnAKernelThatCannotSetTicks)};
}

}  // namespace evfs::scenario
