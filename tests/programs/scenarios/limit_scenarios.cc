// Where the mount differs from ext4, as docs/programs.md lists it.
#include <dirent.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "tests/programs/scenarios/aio_ring.h"
#include "tests/programs/scenarios/uring.h"

namespace evfs::scenario {
namespace {

using std::string;

void UnsupportedCallsSaySo() {
  const int fd = Create("file", string(8192, 'x'));
  CHECK_FAILS(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 0, 4096), EOPNOTSUPP);
  CHECK_FAILS(fallocate(fd, FALLOC_FL_INSERT_RANGE, 0, 4096), EOPNOTSUPP);
  CHECK_FAILS(ioctl(Create("clone"), FICLONE, fd), EOPNOTSUPP);
  long attributes = 0;
  CHECK_FAILS(ioctl(fd, FS_IOC_GETFLAGS, &attributes), ENOTTY);
  CHECK_FAILS(fcntl(fd, F_SETLEASE, F_WRLCK), EINVAL);
  CHECK_FAILS(chroot("."), EOPNOTSUPP);
  CHECK_FAILS(renameat2(AT_FDCWD, "file", AT_FDCWD, "new", RENAME_WHITEOUT), EINVAL);
  CHECK_FAILS(getxattr("file", "system.nfs4_acl", nullptr, 0), EOPNOTSUPP);
  CHECK_FAILS(setxattr("file", "user.large", string(5000, 'x').data(), 5000, 0), ENOSPC);
  CHECK(mknod("device", S_IFCHR | 0666, makedev(0, 0)) == 0);
  CHECK_FAILS(open("device", O_RDONLY), EACCES);
}

void GeneratedCodeFails() {
  // mov %rcx, %rax; syscall; ret
  constexpr std::string_view kCode = "\x48\x89\xc8\x0f\x05\xc3";
  void* const page =
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  kCode.copy(static_cast<char*>(page), kCode.size());
  const auto enter = reinterpret_cast<long (*)(long, long, long, long)>(page);
  const int fd = Create("file", "kept");
  CHECK(enter(fd, reinterpret_cast<long>("lost"), 4, SYS_write) == -EBADF);
  CHECK(enter(reinterpret_cast<long>("new"), 0755, 0, SYS_mkdir) < 0);
  CHECK(enter(reinterpret_cast<long>("../new"), 0755, 0, SYS_mkdir) < 0);
  CHECK(Get("file") == "kept");
}

// Stops the engine, whose process TEST_ENGINE names, for as long as it exists.
class StoppedEngine {
 public:
  StoppedEngine() {
    CHECK(pid_ > 1 && kill(pid_, SIGSTOP) == 0);
    const string status = "/proc/" + std::to_string(pid_) + "/stat";
    while (Read(open(status.c_str(), O_RDONLY), 99).find(") T ") == string::npos) usleep(1000);
  }
  ~StoppedEngine() { kill(pid_, SIGCONT); }

 private:
  const pid_t pid_ = getenv("TEST_ENGINE") != nullptr ? atoi(getenv("TEST_ENGINE")) : 0;
};

void DirectRequestsAreInFlightTogether() {
  constexpr int kBlocks = 32;
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  AioRing ring;
  for (int i = 0; i < kBlocks; ++i) ring.Add(IOCB_CMD_PWRITE, fd, i, 'x');
  long submitted = 0;
  size_t early = 0;
  {
    const StoppedEngine stopped;
    const timespec brief = {0, 10'000'000};
    submitted = ring.Submit();
    early = ring.Take(1, &brief).size();
  }
  CHECK(submitted == kBlocks && early == 0 && ring.Take(kBlocks).size() == kBlocks);
  CHECK(Get("file") == string(kBlocks * AioRing::kBlockBytes, 'x'));
}

void RingRequestsAreInFlightTogether() {
  constexpr int kBlocks = 32;
  alignas(4096) static char block[4096] = {'x'};
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  Uring ring;
  {
    const StoppedEngine stopped;
    for (int i = 0; i < kBlocks; ++i) io_uring_prep_write(ring.Add(), fd, block, 4096, i * 4096L);
    io_uring_prep_fsync(ring.Add(), fd, 0);
    ring.Submit();
    CHECK(io_uring_cq_ready(&ring.ring) == 0);
  }
  std::vector<int> expected(kBlocks, 4096);
  expected.push_back(0);
  CHECK(ring.Finish() == expected);
}

void CachedCallsNeedNoEngine() {
  const int fd = Create("written", "first");
  Put("read", "cached");
  CHECK(Get("written") == "first" && Get("read") == "cached");
  {
    const StoppedEngine stopped;
    CHECK(Get("read") == "cached" && StatOf("read").st_size == 6);
    CHECK_FAILS(access("missing", F_OK), ENOENT);
    dirent** entries = nullptr;
    CHECK(scandir(".", &entries, nullptr, alphasort) == 4);
    Write(fd, "later");
  }
  CHECK(Get("written") == "later");
}

}  // namespace

Scenarios LimitScenarios() {
  return {SCENARIO(UnsupportedCallsSaySo), SCENARIO(GeneratedCodeFails),
          SCENARIO(RingRequestsAreInFlightTogether), SCENARIO(DirectRequestsAreInFlightTogether),
          SCENARIO(CachedCallsNeedNoEngine)};
}

}  // namespace evfs::scenario
