// What careful servers do: they lock their memory, keep small stacks, limit paths and avoid waits.
#include <linux/openat2.h>
#include <mntent.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

long LockedKib() {
  const string status = Get("/proc/self/status");
  return std::stol(status.substr(status.find("VmLck:") + strlen("VmLck:")));
}

void LockingAllMemoryStaysSmall() {
  const int before = Create("before", "x");
  if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0) {
    rlimit limit = {};
    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < 32 << 20 && LockedKib() == 0);
    return;
  }
  const long locked = LockedKib();
  CHECK(locked > 0 && locked < 32 << 10);
  Write(before, string(1 << 20, 'x'));
  CHECK(system("echo child > after") == 0 && Get("after") == "child\n" &&
        LockedKib() < locked + (8 << 10));
  const long again = LockedKib();
  CHECK(mmap(nullptr, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  CHECK(LockedKib() == again + 1024 && munlockall() == 0 && LockedKib() == 0);
}

void HandleWithFiles(int) {
  struct stat about;
  const int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
  CHECK(write(fd, "crash", 5) == 5 && fsync(fd) == 0 && fstat(fd, &about) == 0 && close(fd) == 0);
  CHECK(mkdir("folder", 0755) == 0 && rename("log", "folder/../report") == 0 &&
        rmdir("folder") == 0);
  CHECK(link("report", "other") == 0 && syscall(SYS_unlink, "other") == 0);
  CHECK_FAILS(access("/no/such/path", F_OK), ENOENT);
}

void AHandlerFitsASmallStack() {
  // What SIGSTKSZ was for decades, and still is in many programs. A static program's calls may have
  // to save the wide vector registers too.
  const size_t bytes = 8192 + (getauxval(AT_BASE) == 0 ? 4096 : 0);
  // The loader binds a symbol on far more stack than this.
  HandleWithFiles(0);
  char* const pages =
      static_cast<char*>(mmap(nullptr, 16 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const stack_t stack = {.ss_sp = pages + 15 * bytes, .ss_flags = 0, .ss_size = bytes};
  CHECK(mprotect(stack.ss_sp, bytes, PROT_READ | PROT_WRITE) == 0 &&
        sigaltstack(&stack, nullptr) == 0);
  struct sigaction action = {};
  action.sa_handler = HandleWithFiles;
  action.sa_flags = SA_ONSTACK;
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0 && unlink("report") == 0);
  // A child has yet to make its session.
  CHECK(InChild([] { raise(SIGUSR1); }) == 0 && Get("report") == "crash");
}

int OpenHow(int dirfd, const string& path, uint64_t resolve) {
  const open_how how = {.flags = O_RDONLY | O_NONBLOCK, .mode = 0, .resolve = resolve};
  return static_cast<int>(syscall(SYS_openat2, dirfd, path.c_str(), &how, sizeof(how)));
}

// tests/workloads/resolve.py has the paths that stay in one file system.
void LimitedPathsCrossFileSystems() {
  Put("file", "inside");
  Put(Elsewhere() + "/file", "outside");
  const string here = WorkingDirectory();
  const int root = open("/", O_PATH);
  const int elsewhere = open(Elsewhere().c_str(), O_PATH);
  CHECK(symlinkat(here.c_str(), elsewhere, "in") == 0 && symlink(Elsewhere().c_str(), "out") == 0);
  CHECK(Read(OpenHow(root, here.substr(1) + "/file", RESOLVE_BENEATH), 9) == "inside");
  CHECK(Read(OpenHow(root, here + "/out/file", RESOLVE_IN_ROOT), 9) == "outside");
  CHECK(Read(OpenHow(root, Elsewhere() + "/in/file", RESOLVE_IN_ROOT), 9) == "inside");
  CHECK(Read(OpenHow(elsewhere, "in/file", RESOLVE_NO_MAGICLINKS), 9) == "inside");
  CHECK_FAILS(OpenHow(elsewhere, "in/file", RESOLVE_NO_SYMLINKS), ELOOP);
  CHECK_FAILS(OpenHow(elsewhere, "in/file", RESOLVE_BENEATH), EXDEV);
  CHECK_FAILS(OpenHow(elsewhere, "in/file", RESOLVE_NO_XDEV), EXDEV);
  CHECK_FAILS(OpenHow(elsewhere, "in/file", RESOLVE_IN_ROOT), ENOENT);
  CHECK_FAILS(OpenHow(elsewhere, here + "/file", RESOLVE_IN_ROOT), ENOENT);
  CHECK_FAILS(OpenHow(elsewhere, "../../.." + here + "/file", RESOLVE_BENEATH), EXDEV);
  CHECK_FAILS(OpenHow(AT_FDCWD, "out/file", RESOLVE_NO_XDEV), EXDEV);
  const string magic = "/proc/self/fd/" + std::to_string(open("file", O_RDONLY));
  CHECK_FAILS(OpenHow(AT_FDCWD, magic, RESOLVE_NO_MAGICLINKS), ELOOP);
  CHECK(mkfifo("fifo", 0644) == 0 &&
        S_ISFIFO(StatOf(OpenHow(AT_FDCWD, "fifo", RESOLVE_BENEATH)).st_mode));
  CHECK_FAILS(OpenHow(AT_FDCWD, "file", RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
}

void ReadsNeedNotWait() {
  const int fd = Create("file", string(1 << 20, 'x'));
  string bytes(4096, '\0');
  const iovec piece = {bytes.data(), bytes.size()};
  CHECK(preadv2(fd, &piece, 1, 0, RWF_NOWAIT) == 4096 && bytes.back() == 'x');
  CHECK(preadv2(fd, &piece, 1, 1 << 20, RWF_NOWAIT) == 0);
  CHECK(fsync(fd) == 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
  // The first try starts the read.
  for (bytes.back() = 0; preadv2(fd, &piece, 1, 1 << 19, RWF_NOWAIT) != 4096; usleep(100))
    CHECK(errno == EAGAIN);
  CHECK(bytes.back() == 'x');
}

void TheMountIsInTheTables() {
  const struct stat about = StatOf(".");
  string top = WorkingDirectory();
  while (top != "/" && StatOf(top + "/..").st_dev == about.st_dev)
    top.erase(std::max<size_t>(top.rfind('/'), 1));
  FILE* const table = setmntent("/proc/mounts", "r");
  for (int pass = 0; pass < 2; ++pass, rewind(table)) {
    bool listed = false;
    while (const mntent* entry = getmntent(table)) listed |= entry->mnt_dir == top;
    CHECK(listed);
  }
  struct statx mount = {};
  CHECK(statx(AT_FDCWD, ".", 0, STATX_MNT_ID, &mount) == 0);
  const string info = "\n" + Get("/proc/self/mountinfo");
  const size_t line = info.find("\n" + std::to_string(mount.stx_mnt_id) + " ");
  const string device =
      std::to_string(major(about.st_dev)) + ":" + std::to_string(minor(about.st_dev));
  CHECK(line != info.npos && info.find(" " + device + " ", line) < info.find('\n', line + 1));
  // Those who wait for changes still can.
  epoll_event wanted = {.events = EPOLLPRI, .data = {}};
  CHECK(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fileno(table), &wanted) == 0);
}

}  // namespace

Scenarios ServiceScenarios() {
  return {SCENARIO(LockingAllMemoryStaysSmall), SCENARIO(AHandlerFitsASmallStack),
          SCENARIO(LimitedPathsCrossFileSystems), SCENARIO(ReadsNeedNotWait),
          SCENARIO(TheMountIsInTheTables)};
}

}  // namespace evfs::scenario
