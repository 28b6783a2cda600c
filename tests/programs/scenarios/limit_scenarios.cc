// Where the mount differs from ext4, as docs/programs.md lists it.
#include <dirent.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "evfs/client/runtime/x86_64.h"
#include "tests/programs/scenarios/aio_ring.h"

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
  CHECK_FAILS(inotify_add_watch(inotify_init(), "file", IN_MODIFY), EOPNOTSUPP);
  CHECK_FAILS(fcntl(fd, F_SETLEASE, F_WRLCK), EINVAL);
  CHECK_FAILS(chroot("."), EOPNOTSUPP);
  CHECK_FAILS(renameat2(AT_FDCWD, "file", AT_FDCWD, "new", RENAME_WHITEOUT), EINVAL);
  CHECK_FAILS(getxattr("file", "system.posix_acl_access", nullptr, 0), EOPNOTSUPP);
  CHECK_FAILS(setxattr("file", "user.large", string(5000, 'x').data(), 5000, 0), ENOSPC);
  const open_how how = {.flags = O_RDONLY, .mode = 0, .resolve = RESOLVE_BENEATH};
  CHECK_FAILS(syscall(SYS_openat2, AT_FDCWD, "file", &how, sizeof(how)), ENOSYS);
  char byte = 0;
  const iovec piece = {&byte, 1};
  CHECK_FAILS(preadv2(fd, &piece, 1, 0, RWF_NOWAIT), EOPNOTSUPP);
  CHECK(mknod("device", S_IFCHR | 0666, makedev(0, 0)) == 0);
  CHECK_FAILS(open("device", O_RDONLY), EACCES);
}

void CallsPastLibcFail() {
  const int fd = Create("file", "kept");
  CHECK(EnterKernel(SYS_write, fd, reinterpret_cast<long>("lost"), 4) == -EBADF);
  CHECK(EnterKernel(SYS_mkdir, reinterpret_cast<long>("new"), 0755) < 0);
  CHECK(EnterKernel(SYS_mkdir, reinterpret_cast<long>("../new"), 0755) < 0);
  CHECK(Get("file") == "kept");
}

void DescriptorsStayOffSockets() {
  const int fd = Create("file");
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  char byte = 0;
  iovec piece = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {};
  const msghdr message = {nullptr, 0, &piece, 1, control, sizeof(control), 0};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_len = CMSG_LEN(sizeof(fd));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  CHECK_FAILS(sendmsg(ends[0], &message, 0), EOPNOTSUPP);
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
  return {SCENARIO(UnsupportedCallsSaySo), SCENARIO(CallsPastLibcFail),
          SCENARIO(DescriptorsStayOffSockets), SCENARIO(DirectRequestsAreInFlightTogether),
          SCENARIO(CachedCallsNeedNoEngine)};
}

}  // namespace evfs::scenario
