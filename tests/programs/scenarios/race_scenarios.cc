// Processes that race for names and locks, and parents that fork again and again.
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdio>

#include "tests/programs/call_filter.h"
#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

// Runs `work` in three processes, which share a count, and gives that.
int Race(const std::function<void(int who, std::atomic<int>& count)>& work) {
  auto* count = static_cast<std::atomic<int>*>(
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  CHECK(count != MAP_FAILED);
  std::vector<pid_t> racers;
  for (const int who : {0, 1, 2}) racers.push_back(Fork([&] { work(who, *count); }));
  for (const pid_t racer : racers) CHECK(Wait(racer) == 0);
  return *count;
}

bool MakeNew(const std::string& name) {
  const int fd = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644);
  CHECK(fd >= 0 ? close(fd) == 0 : errno == EEXIST || errno == ENOENT);
  return fd >= 0;
}

void EachNameIsMadeMovedAndRemovedOnce() {
  constexpr int kNames = 5000;
  const auto each = [](const std::function<bool(const std::string&, int)>& attempt) {
    return Race([&](int who, std::atomic<int>& wins) {
      // All go for the name after the latest that was won.
      for (int next = 0; next < kNames; next = std::max<int>(next + 1, wins)) {
        wins += attempt(std::to_string(next), who);
      }
    });
  };
  CHECK(each([](const std::string& name, int) { return MakeNew(name); }) == kNames);
  CHECK(each([](const std::string& name, int who) {
          return rename(name.c_str(), (name + "-" + std::to_string(who)).c_str()) == 0;
        }) == kNames);
  CHECK(each([](const std::string& name, int) {
          int removed = 0;
          for (const char* end : {"-0", "-1", "-2"}) removed += unlink((name + end).c_str()) == 0;
          CHECK(removed <= 1);
          return removed == 1;
        }) == kNames);
}

void ALockFileKeepsOthersOut() {
  Race([](int, std::atomic<int>& inside) {
    for (int attempt = 0; attempt < 10'000; ++attempt) {
      if (!MakeNew("lock")) continue;
      CHECK(++inside == 1 && access("lock", F_OK) == 0 && --inside == 0);
      CHECK(unlink("lock") == 0);
    }
  });
}

void AFolderIsNotRemovedWithAFileInIt() {
  Race([](int who, std::atomic<int>&) {
    const std::string own = "folder/" + std::to_string(who);
    for (int attempt = 0; attempt < 3000; ++attempt) {
      mkdir("folder", 0755);
      if (who == 0) rmdir("folder");
      if (who != 0 && MakeNew(own)) CHECK(StatOf(own).st_nlink == 1 && unlink(own.c_str()) == 0);
    }
  });
}

// Each is mostly alone with the lock, and now and then is not.
void RecordLocksKeepOthersOut() {
  Put("file", std::string(sizeof(int), '\0'));
  Race([](int who, std::atomic<int>& total) {
    const int fd = open("file", O_RDWR);
    for (int step = 0; step < 5000; ++step) {
      const int command = who == 0 ? F_OFD_SETLKW : F_SETLKW;
      struct flock range = {F_WRLCK, SEEK_SET, 0, 1, 0};
      int stored = -1;
      CHECK(fcntl(fd, command, &range) == 0 && pread(fd, &stored, sizeof(stored), 0) > 0);
      CHECK(stored++ == total++ && pwrite(fd, &stored, sizeof(stored), 0) > 0);
      range = {F_UNLCK, SEEK_SET, 0, step % 3, 0};
      CHECK(fcntl(fd, command, &range) == 0);
      if (step % 100 == 0) usleep(200);
    }
  });
}

void ForkOften() {
  for (int count = 0; count < 3; ++count) CHECK(InChild([] {}) == 0);
}

void LaterChildrenKeepFilesThatTheParentDrops() {
  const int fd = Create("file", "kept");
  CHECK(flock(fd, LOCK_EX) == 0);
  const auto is_free = [] { return flock(open("file", O_RDONLY), LOCK_EX | LOCK_NB) == 0; };
  Gate dropped;
  ForkOften();
  const auto reader = [&] {
    dropped.Pass();
    CHECK(ReadAt(fd, 9, 0) == "kept" && close(fd) == 0);
  };
  const pid_t children[] = {Fork(reader), Fork(reader), Fork([&] { dropped.Pass(); })};
  CHECK(close(fd) == 0 && !is_free() && link("file", "other") == 0 && unlink("other") == 0);
  for (int count = 0; count < 3; ++count) dropped.Open();
  for (const pid_t child : children) CHECK(Wait(child) == 0);
  CHECK(is_free());
}

void ALaterChildHasLocksAndChildrenOfItsOwn() {
  const int fd = Create("file");
  CHECK(lockf(fd, F_LOCK, 0) == 0);
  ForkOften();
  CHECK(InChild([fd] { CHECK(lockf(fd, F_TLOCK, 0) == -1); }) == 0);
  CHECK(InChild([fd] { CHECK(InChild([fd] { Write(fd, "a"); }) == 0); }) == 0);
  CHECK(InChild([fd] {
          CHECK(dup2(fd, STDOUT_FILENO) >= 0);
          execlp("echo", "echo", "b", nullptr);
        }) == 0);
  CHECK(InChild([] { _exit(system("echo c >> file") == 0 ? 0 : 1); }) == 0);
  CHECK(ReadAt(fd, 9, 0) == "ab\nc\n");
}

void ALaterChildThatConfinesItselfKeepsItsFiles() {
  const int fd = Create("file");
  ForkOften();
  CHECK(InChild([fd] {
          const rlimit none = {0, 0};
          CHECK(setrlimit(RLIMIT_NOFILE, &none) == 0);
          Write(fd, "a");
        }) == 0);
  CHECK(InChild([fd] {
          CHECK(test::Filter(SYS_socket, SECCOMP_RET_KILL_PROCESS));
          Write(fd, "b");
        }) == 0);
  CHECK(Get("file") == "ab");
}

void AProcessThatForbidsItselfSocketsStillSyncsAndReadsDirectly() {
  alignas(4096) static char page[4096];
  const int fd = Create("file", "", O_RDWR | O_DIRECT | O_DSYNC);
  CHECK(test::Filter(SYS_socket, SECCOMP_RET_KILL_PROCESS));
  for (char round = 1; round <= 50; ++round) {
    page[0] = round;
    CHECK(pwrite(fd, page, sizeof(page), 0) == sizeof(page));
    page[0] = 0;
    CHECK(pread(fd, page, sizeof(page), 0) == sizeof(page) && page[0] == round);
  }
}

}  // namespace

Scenarios RaceScenarios() {
  return {SCENARIO(EachNameIsMadeMovedAndRemovedOnce),
          SCENARIO(ALockFileKeepsOthersOut),
          SCENARIO(AFolderIsNotRemovedWithAFileInIt),
          SCENARIO(RecordLocksKeepOthersOut),
          SCENARIO(LaterChildrenKeepFilesThatTheParentDrops),
          SCENARIO(ALaterChildHasLocksAndChildrenOfItsOwn),
          SCENARIO(ALaterChildThatConfinesItselfKeepsItsFiles),
          SCENARIO(AProcessThatForbidsItselfSocketsStillSyncsAndReadsDirectly)};
}

}  // namespace evfs::scenario
