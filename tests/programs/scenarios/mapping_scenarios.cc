// Mapped files.
#include <csignal>
#include <cstring>

#include "tests/programs/scenarios/mapped_file.h"

namespace evfs::scenario {
namespace {

using std::string;

void ProcessesAgreeOnASharedMapping() {
  const int fd = Create("file", string(3 * kPage, '.'));
  char* mine = Map(fd, 3 * kPage, kBoth, MAP_SHARED);
  mine[0] = 'a';
  CHECK(InChild([&] {
          const int own = open("file", O_RDWR);
          CHECK(ReadAt(own, 2, 0) == "a.");
          CHECK(pwrite(own, "b", 1, 1) == 1 && mine[1] == 'b');
          Map(own, kPage, kBoth, MAP_SHARED, 2 * kPage)[0] = 'c';
          mine[2] = 'd';
        }) == 0);
  CHECK(string(mine, 3) == "abd" && mine[2 * kPage] == 'c');
  CHECK(msync(mine, 3 * kPage, MS_SYNC) == 0 && munmap(mine, 3 * kPage) == 0);
  CHECK(ReadAt(fd, 3, 0) == "abd" && ReadAt(fd, 1, 2 * kPage) == "c");
}

void PrivateChangesStayPrivate() {
  Put("file", "original");
  char* copy = Map(open("file", O_RDONLY), kPage, kBoth, MAP_PRIVATE);
  copy[0] = 'O';
  CHECK(string(copy) == "Original" && msync(copy, kPage, MS_SYNC) == 0);
  CHECK(munmap(copy, kPage) == 0 && Get("file") == "original");
}

void AMappingOutlivesDescriptorAndName() {
  const int fd = Create("file", "kept");
  char* map = Map(fd, kPage, kBoth, MAP_SHARED);
  CHECK(link("file", "other") == 0 && close(fd) == 0 && unlink("file") == 0);
  map[0] = 'w';
  CHECK(Get("other") == "wept" && unlink("other") == 0);
  Put("file", "else");
  CHECK(string(map) == "wept");
}

void AKilledProcessLeavesItsStores() {
  const int fd = Create("file", "....");
  CHECK(InChild([&] {
          std::memcpy(Map(fd, kPage, kBoth, MAP_SHARED), "last", 4);
          raise(SIGKILL);
        }) == 128 + SIGKILL);
  CHECK(fsync(fd) == 0 && Get("file") == "last");
}

void AMappingFollowsTheSize() {
  const int fd = Create("file", "short");
  volatile char* map = Map(fd, 4 * kPage, kBoth, MAP_SHARED);
  CHECK(InChild([&] { map[kPage] = 'x'; }) == 128 + SIGBUS);
  CHECK(pwrite(fd, "far", 3, 2 * kPage) == 3 && map[2 * kPage] == 'f' && map[kPage] == 0);
  map[kPage] = 'x';
  CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kPage, kPage) == 0);
  CHECK(map[kPage] == 0);
  CHECK(ftruncate(fd, 2) == 0 && map[2] == 0);
  CHECK(InChild([&] { map[2 * kPage] = 'x'; }) == 128 + SIGBUS);
  CHECK(ftruncate(fd, 3 * kPage) == 0 && map[2 * kPage] == 0);
}

void AMappingGrowsMovesAndSplits() {
  string content;
  for (const char page : {'0', '1', '2', '3', '4'}) content += string(kPage, page);
  const int fd = Create("file", content);
  char* map = Map(fd, kPage, kBoth, MAP_SHARED, kPage);
  map = static_cast<char*>(mremap(map, kPage, 4 * kPage, MREMAP_MAYMOVE));
  CHECK(map != MAP_FAILED && map[0] == '1' && map[3 * kPage] == '4');
  CHECK(munmap(map + kPage, kPage) == 0);
  CHECK(mmap(map + 2 * kPage, kPage, kBoth, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
        map + 2 * kPage);
  map[0] = map[2 * kPage] = map[3 * kPage] = 'x';
  CHECK(msync(map + 3 * kPage, kPage, MS_SYNC) == 0);
  content[kPage] = content[4 * kPage] = 'x';
  CHECK(Get("file") == content);
}

void ProtectionFollowsTheOpenMode() {
  const int writable = Create("file", "before");
  const int readable = open("file", O_RDONLY);
  CHECK(mmap(nullptr, kPage, kBoth, MAP_SHARED, readable, 0) == MAP_FAILED && errno == EACCES);
  CHECK_FAILS(mprotect(Map(readable, kPage, PROT_READ, MAP_SHARED), kPage, kBoth), EACCES);
  char* map = Map(writable, kPage, PROT_READ, MAP_SHARED);
  CHECK(mprotect(map, kPage, kBoth) == 0);
  map[0] = 'B';
  CHECK(Get("file") == "Before");
  CHECK(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, open(".", O_RDONLY), 0) == MAP_FAILED);
  CHECK(errno == ENODEV);
}

void AMappingServesAsABuffer() {
  const int fd = Create("file", string(kPage, 'a') + string(kPage, 'b'));
  char* map = Map(fd, 2 * kPage, kBoth, MAP_SHARED);
  CHECK(pwrite(fd, map, kPage, 2 * kPage) == kPage && pread(fd, map, kPage, kPage) == kPage);
  CHECK(Get("file") == string(2 * kPage, 'b') + string(kPage, 'a'));
}

constexpr timespec kLongAgo[2] = {{1000, 0}, {1000, 0}};

// Calls the function with a file's descriptor, after a store that has been left in each way that a
// program can.
void AfterAStore(size_t bytes, size_t at, const std::function<void(int fd)>& check) {
  enum Way : uint8_t { kStillMapped, kUnmapped, kExited };
  for (const Way way : {kStillMapped, kUnmapped, kExited}) {
    const int fd = Create("file");
    CHECK(ftruncate(fd, bytes) == 0 && futimens(fd, kLongAgo) == 0);
    const auto store = [&] {
      char* map = Map(fd, bytes, kBoth, MAP_SHARED);
      std::memcpy(map + at, "data", 4);
      CHECK(way != kUnmapped || munmap(map, bytes) == 0);
    };
    way == kExited ? CHECK(InChild(store) == 0) : store();
    check(fd);
    CHECK(close(fd) == 0 && unlink("file") == 0);
  }
}

void StoresShowInBlocksAndTimes() {
  AfterAStore(1024 * kPage, 512 * kPage, [](int) {
    const struct stat about = StatOf("file");
    CHECK(about.st_blocks != 0 && about.st_mtime != kLongAgo[1].tv_sec);
  });
}

// Or make would take a linker's output for newer than a source that was changed after it.
void AStoreIsNotDatedAfterItsUnmap() {
  for (const bool exits : {false, true}) {
    const int fd = Create("output", "....");
    const auto store = [&] {
      char* map = Map(fd, kPage, kBoth, MAP_SHARED);
      map[0] = 'x';
      CHECK(exits || munmap(map, kPage) == 0);
    };
    exits ? CHECK(InChild(store) == 0) : store();
    usleep(50'000);
    Put("source", "changed");
    usleep(20'000);
    const timespec output = StatOf(fd).st_mtim;
    const timespec source = StatOf("source").st_mtim;
    CHECK(std::pair(output.tv_sec, output.tv_nsec) <= std::pair(source.tv_sec, source.tv_nsec));
    CHECK(close(fd) == 0 && unlink("output") == 0);
  }
}

void AMappingThatIsOnlyReadChangesNoTime() {
  const int fd = Create("file", string(kPage, '\0') + string(kPage, 'a'));
  const volatile char* map = Map(fd, 2 * kPage, kBoth, MAP_SHARED);
  CHECK(pwrite(fd, "b", 1, kPage) == 1 && futimens(fd, kLongAgo) == 0);
  CHECK(map[0] == 0 && map[kPage] == 'b' && fsync(fd) == 0);
  CHECK(pwrite(fd, "c", 1, kPage) == 1 && sync_file_range(fd, 0, 0, 7) == 0);
  const timespec written = StatOf(fd).st_mtim;
  CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0 && usleep(20'000) == 0 && fsync(fd) == 0);
  CHECK(StatOf(fd).st_mtim.tv_nsec == written.tv_nsec);
}

void StoresPastTheEndNeverBecomeContent() {
  const std::function<long(int)> ways[] = {[](int fd) { return ftruncate(fd, 20'000); },
                                           [](int fd) { return pwrite(fd, "w", 1, 3000); },
                                           [](int fd) { return pwrite(fd, "w", 1, 20'000); },
                                           [](int fd) { return fallocate(fd, 0, 10'000, 10'000); }};
  for (const auto& grow : ways) {
    AfterAStore(100, 200, [&](int fd) {
      CHECK(grow(fd) >= 0 && fsync(fd) == 0 && ReadAt(fd, 4, 200) == string(4, '\0'));
    });
  }
}

// Looking at each page of the holes would take hours.
void ALargeSparseFileIsMappedWhole() {
  constexpr size_t kBytes = size_t{15} << 40;
  const int fd = Create("file", "first");
  CHECK(ftruncate(fd, kBytes) == 0 && pwrite(fd, "synced", 6, kBytes / 3 - 2) == 6);
  CHECK(fsync(fd) == 0 && pwrite(fd, "dirty", 5, kBytes / 2 + 999'999) == 5);
  char* map = Map(fd, kBytes, kBoth, MAP_SHARED);
  CHECK(string(map) == "first" && string(map + kBytes / 3 - 2) == "synced");
  CHECK(string(map + kBytes / 2 + 999'999) == "dirty" && map[kBytes / 4] == 0);
  map[kBytes - 1] = 'z';
  char last = 0;
  CHECK(msync(map, kBytes, MS_SYNC) == 0 && munmap(map, kBytes) == 0);
  CHECK(pread(fd, &last, 1, kBytes - 1) == 1 && last == 'z' && unlink("file") == 0);
}

}  // namespace

Scenarios MappingScenarios() {
  return {SCENARIO(ProcessesAgreeOnASharedMapping),
          SCENARIO(PrivateChangesStayPrivate),
          SCENARIO(AMappingOutlivesDescriptorAndName),
          SCENARIO(AKilledProcessLeavesItsStores),
          SCENARIO(AMappingFollowsTheSize),
          SCENARIO(AMappingGrowsMovesAndSplits),
          SCENARIO(ProtectionFollowsTheOpenMode),
          SCENARIO(AMappingServesAsABuffer),
          SCENARIO(StoresShowInBlocksAndTimes),
          SCENARIO(AStoreIsNotDatedAfterItsUnmap),
          SCENARIO(AMappingThatIsOnlyReadChangesNoTime),
          SCENARIO(StoresPastTheEndNeverBecomeContent),
          SCENARIO(ALargeSparseFileIsMappedWhole)};
}

}  // namespace evfs::scenario
