// Mapped files whose pages come and go.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "tests/programs/scenarios/mapped_file.h"

namespace evfs::scenario {
namespace {

using std::string;

uint64_t WordAt(int fd, size_t offset) {
  uint64_t word = 0;
  CHECK(pread(fd, &word, sizeof(word), offset) == sizeof(word));
  return word;
}
std::atomic_ref<uint64_t> Word(const LargeFile& file, size_t page, size_t index = 1) {
  return std::atomic_ref(reinterpret_cast<uint64_t*>(file.at(page))[index]);
}

size_t ResidentPages(const char* start, size_t pages) {
  string flags(pages, '\0');
  CHECK(mincore(const_cast<char*>(start), pages * kPage,
                reinterpret_cast<uint8_t*>(flags.data())) == 0);
  return std::ranges::count_if(flags, [](char flag) { return (flag & 1) != 0; });
}

void EveryKindOfAdviceGivesTheSameBytes() {
  const LargeFile file;
  for (const int advice :
       {MADV_SEQUENTIAL, MADV_RANDOM, MADV_WILLNEED, MADV_NORMAL, MADV_DONTNEED}) {
    CHECK(madvise(file.at(100), 3000 * kPage, advice) == 0);
    for (size_t step = 0; step < LargeFile::kPages; step += 3)
      CHECK(file.Shows(step * 997 % LargeFile::kPages));
    file.Sweep(0);
  }
}

void NoStoreIsLostToAnEviction() {
  constexpr size_t kHotPages = 40;
  const LargeFile file;
  for (size_t page = 0; page < kHotPages; ++page) Word(file, page) = 0;
  auto* const shared =
      reinterpret_cast<std::atomic<uint64_t>*>(Map(-1, kPage, kBoth, MAP_SHARED | MAP_ANONYMOUS));
  std::atomic<uint64_t>& stop = shared[0];
  std::atomic<uint64_t>& laps = shared[1];
  // It pauses, so that the pages are often just about to go when it comes back.
  const auto count = [&] {
    for (std::minstd_rand random(1); stop == 0; ++laps) {
      for (size_t page = 0; page < kHotPages; ++page) ++Word(file, page);
      usleep(random() % 300);
    }
  };
  const pid_t child = Fork(count);
  std::thread thread(count);
  for (int round = 0; round < 30; ++round) file.Sweep();
  stop = 1;
  thread.join();
  CHECK(Wait(child) == 0 && munmap(file.map, LargeFile::kBytes) == 0 && fsync(file.fd) == 0);
  for (size_t page = 0; page < kHotPages; ++page) CHECK(WordAt(file.fd, page * kPage + 8) == laps);
}

// Only a scan that misses the store can make the time stand still.
void EachWayOfLeavingAStoreIsNoticed() {
  const LargeFile file;
  char* const page = file.at(5);
  const std::function<void()> ways[] = {
      [&] { ++page[9]; },
      [&] { CHECK(InChild([&] { ++page[9]; }) == 0); },
      [&] {
        CHECK(InChild([&] {
                ++page[9], msync(page, kPage, MS_SYNC),
                    futimens(file.fd, std::array<timespec, 2>{}.data()), ++page[9], raise(SIGKILL);
              }) == 128 + SIGKILL);
      },
      [&] { CHECK(InChild([&] { ++page[9], execl("/bin/true", "true", nullptr); }) == 0); },
      [&] { ++page[9], CHECK(madvise(file.map, LargeFile::kBytes, MADV_DONTNEED) == 0); },
      [&] {
        ++page[9],
            CHECK(mprotect(page, kPage, PROT_NONE) == 0 && mprotect(page, kPage, kBoth) == 0);
      },
      [&] {
        ++page[9],
            CHECK(mmap(page, kPage, kBoth, MAP_SHARED | MAP_FIXED, file.fd, 5 * kPage) == page);
      },
      [&] {
        char* const other = Map(file.fd, 100 * kPage, PROT_READ, MAP_SHARED);
        CHECK(mprotect(other, 100 * kPage, kBoth) == 0);
        ++other[5 * kPage + 9];
        CHECK(munmap(other + kPage, 9 * kPage) == 0);
      },
      [&] {
        char* const other = Map(file.fd, 100 * kPage, kBoth, MAP_SHARED);
        ++other[5 * kPage + 9];
        CHECK(mremap(other, 100 * kPage, 4000 * kPage, MREMAP_MAYMOVE) != MAP_FAILED);
      }};
  for (const auto& way : ways) {
    CHECK(page[8] == 'f' && fsync(file.fd) == 0 &&
          futimens(file.fd, std::array<timespec, 2>{}.data()) == 0);
    way();
    CHECK(fsync(file.fd) == 0 && StatOf(file.fd).st_mtime != 0);
  }
}

void PrivatePagesOutlastTheFilesOwn() {
  const LargeFile file("file", kBoth, MAP_PRIVATE);
  *file.at(1) = 'x';
  file.Sweep();
  CHECK(*file.at(1) == 'x' && file.Shows(2) && InChild([&] { file.Sweep(2); }) == 0);
  CHECK(ReadAt(file.fd, kPage, kPage) == LargeFile::Page(1));
}

void WritesAndStoresMeetInOrder() {
  const LargeFile file;
  string model = Get("file");
  std::mt19937 random(1);
  for (int step = 0; step < 30'000; ++step) {
    const size_t bytes = 1 + random() % (step % 16 == 0 ? 5 * kPage : 100);
    const size_t at = random() % (step % 4 == 0 ? LargeFile::kBytes - bytes : 20 * kPage);
    const string fresh(bytes, static_cast<char>(random()));
    switch (random() % 4) {
      case 0:
        CHECK(pwrite(file.fd, fresh.data(), bytes, at) == std::ssize(fresh));
        model.replace(at, bytes, fresh);
        break;
      case 1:
        fresh.copy(file.map + at, bytes);
        model.replace(at, bytes, fresh);
        break;
      case 2:
        CHECK(ReadAt(file.fd, bytes, at) == model.substr(at, bytes));
        break;
      default:
        CHECK(model.compare(at, bytes, file.map + at, bytes) == 0);
    }
    if (step % 2000 == 0) CHECK(fdatasync(file.fd) == 0);
  }
  CHECK(string(file.map, LargeFile::kBytes) == model && munmap(file.map, LargeFile::kBytes) == 0);
  CHECK(fsync(file.fd) == 0 && Get("file") == model);
}

// Whichever write wins, the file and the mapping must agree on it, also when a writer is killed.
void RacingWritersLeaveOneContent() {
  const LargeFile file("file", PROT_READ);
  for (int round = 0; round < 25; ++round) {
    pid_t writers[2] = {};
    for (pid_t& writer : writers) {
      writer = Fork([&] {
        for (uint64_t stamp = static_cast<uint64_t>(getpid()) << 32;; ++stamp) {
          const std::vector<uint64_t> words(kPage / 2, stamp);
          CHECK(pwrite(file.fd, words.data(), 4 * kPage, stamp % 8 * kPage) == 4 * kPage);
          if (stamp % 16 == 0) usleep(round % 2 * 50);
        }
      });
    }
    for (size_t page = 0; page < 12; ++page) static_cast<void>(Word(file, page).load());
    if (round % 5 == 0) file.Sweep();
    usleep(2000);
    for (const pid_t writer : writers)
      CHECK(kill(writer, SIGKILL) == 0 && Wait(writer) == 128 + SIGKILL);
    CHECK(StatOf(file.fd).st_size == LargeFile::kBytes && fsync(file.fd) == 0);
    const string mapped(file.map, 12 * kPage);
    file.Sweep();
    CHECK(ReadAt(file.fd, mapped.size(), 0) == mapped && string(file.map, mapped.size()) == mapped);
  }
}

void AFixedMappingTakesTheOldOnesPlaceAtOnce() {
  const LargeFile file("file", PROT_READ);
  std::atomic<bool> stop = false;
  std::thread reader([&] {
    for (size_t step = 0; !stop; ++step) CHECK(file.Shows(step * 997 % LargeFile::kPages));
  });
  for (int round = 0; round < 3000; ++round) {
    CHECK(mmap(file.map, LargeFile::kBytes, PROT_READ, MAP_SHARED | MAP_FIXED, file.fd, 0) ==
          file.map);
  }
  stop = true;
  reader.join();
}

void AFaultOutlastsTheMappingThatItWasIn() {
  const LargeFile file("file", PROT_READ);
  std::atomic<bool> stop = false;
  std::thread reader([&] {
    for (size_t step = 0; !stop; ++step) {
      const size_t page = step * 997 % LargeFile::kPages;
      const char byte = static_cast<volatile char*>(file.at(page))[8];
      CHECK(byte == 0 || byte == LargeFile::Page(page)[8]);
    }
  });
  for (int round = 0; round < 20'000; ++round) {
    const int flags = round % 3 == 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    CHECK(mmap(file.map, LargeFile::kBytes, PROT_READ, flags | MAP_FIXED, file.fd, 0) == file.map);
  }
  stop = true;
  reader.join();
}

void PagesThatAreAskedForAreThere() {
  const LargeFile file;
  CHECK(madvise(file.map, 64 * kPage, MADV_WILLNEED) == 0);
  while (ResidentPages(file.map, 64) != 64) usleep(1000);
  CHECK(ResidentPages(Map(file.fd, 64 * kPage, PROT_READ, MAP_SHARED | MAP_POPULATE, 100 * kPage),
                      64) == 64);
  CHECK(madvise(file.at(200), 64 * kPage, MADV_POPULATE_WRITE) == 0 &&
        ResidentPages(file.at(200), 64) == 64);

  char* const locked = Map(file.fd, 8 * kPage, PROT_READ, MAP_SHARED | MAP_LOCKED, 400 * kPage);
  CHECK(mlock(file.at(300), 8 * kPage) == 0 && munlock(file.at(302), kPage) == 0);
  char* const moved = static_cast<char*>(mremap(locked, 8 * kPage, 12 * kPage, MREMAP_MAYMOVE));
  file.Sweep();
  CHECK(ResidentPages(file.at(300), 2) == 2 && ResidentPages(file.at(303), 5) == 5);
  CHECK(moved != MAP_FAILED && ResidentPages(moved, 12) == 12);
  file.Sweep(0);
}

void LockingAllThatComesFillsNoPageWithZeroes() {
  const LargeFile file;
  // Where the limit is low, it fails in the kernel too.
  if (mlockall(MCL_FUTURE) != 0) return CHECK(errno == ENOMEM || errno == EPERM);
  const char* const locked = Map(file.fd, 16 * kPage, PROT_READ, MAP_SHARED, 64 * kPage);
  CHECK(ResidentPages(locked, 16) == 16 && munlockall() == 0);
  file.Sweep(0);
}

void RemovalPunchesTheFile() {
  const LargeFile file;
  CHECK(madvise(file.at(1), 2 * kPage, MADV_REMOVE) == 0 && *file.at(2) == 0 && file.Shows(3));
  CHECK(munmap(file.map, LargeFile::kBytes) == 0);
  CHECK(ReadAt(file.fd, 2 * kPage, kPage) == string(2 * kPage, '\0'));
}

void AChildCanDoWithoutAMapping() {
  const LargeFile file;
  CHECK(madvise(file.at(8), 8 * kPage, MADV_DONTFORK) == 0);
  CHECK(InChild([&] { file.Sweep(16); }) == 0 && InChild([&] { file.Sweep(8); }) == 128 + SIGSEGV);
}

void TheDeathOfAMutexsHolderIsNoticed() {
  const LargeFile file;
  auto* const mutex = reinterpret_cast<pthread_mutex_t*>(file.at(3) + 64);
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  CHECK(pthread_mutex_init(mutex, &robust) == 0);
  CHECK(InChild([&] {
          CHECK(pthread_mutex_lock(mutex) == 0);
          file.Sweep();
          raise(SIGKILL);
        }) == 128 + SIGKILL);
  CHECK(pthread_mutex_trylock(mutex) == EOWNERDEAD);
}

void TheListOfMappingsNamesTheFile() {
  const LargeFile file("two\nlines");
  const struct stat about = StatOf(file.fd);
  for (const string& path :
       {string("/proc/self/maps"), "/proc/" + std::to_string(getpid()) + "/smaps"}) {
    const string list(std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {});
    const size_t end = list.find(" " + WorkingDirectory() + "/two\\012lines\n");
    CHECK(end != string::npos && list.find("[stack]") != string::npos);
    const string line = list.substr(list.rfind('\n', end) + 1);
    CHECK(std::stoull(line, nullptr, 16) == reinterpret_cast<uintptr_t>(file.map));
    CHECK(line.find(" " + std::to_string(about.st_ino) + " ") < line.find('/'));
  }
}

}  // namespace

Scenarios PagingScenarios() {
  return {SCENARIO(EveryKindOfAdviceGivesTheSameBytes),
          SCENARIO(NoStoreIsLostToAnEviction),
          SCENARIO(EachWayOfLeavingAStoreIsNoticed),
          SCENARIO(PrivatePagesOutlastTheFilesOwn),
          SCENARIO(WritesAndStoresMeetInOrder),
          SCENARIO(RacingWritersLeaveOneContent),
          SCENARIO(AFixedMappingTakesTheOldOnesPlaceAtOnce),
          SCENARIO(AFaultOutlastsTheMappingThatItWasIn),
          SCENARIO(PagesThatAreAskedForAreThere),
          SCENARIO(LockingAllThatComesFillsNoPageWithZeroes),
          SCENARIO(RemovalPunchesTheFile),
          SCENARIO(AChildCanDoWithoutAMapping),
          SCENARIO(TheDeathOfAMutexsHolderIsNoticed),
          SCENARIO(TheListOfMappingsNamesTheFile)};
}

}  // namespace evfs::scenario
