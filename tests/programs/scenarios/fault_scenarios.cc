// Memory that is not there: as the buffer of a call, and as the cause of a signal.
#include <execinfo.h>
#include <linux/futex.h>
#include <poll.h>
#include <spawn.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/xattr.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <thread>

#include "tests/programs/scenarios/mapped_file.h"

namespace evfs::scenario {
namespace {

using std::string;

// Far enough apart that reading ahead reaches none from another.
char* Untouched(const LargeFile& file, size_t index) { return file.at(index * 100); }

void TheKernelReadsAndWritesPagesThatNobodyHasTouched() {
  const LargeFile file;
  int ends[2] = {};
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  CHECK(write(ends[0], Untouched(file, 1), 2 * kPage) == 2 * kPage);
  CHECK(recv(ends[1], Untouched(file, 2), 2 * kPage, 0) == 2 * kPage);
  CHECK(ReadAt(file.fd, kPage, 201 * kPage) == LargeFile::Page(101));

  iovec from[] = {{Untouched(file, 3), kPage}, {Untouched(file, 4), kPage}};
  iovec to[] = {{Untouched(file, 5), kPage}, {Untouched(file, 6), kPage}};
  mmsghdr message = {};
  message.msg_hdr.msg_iov = to;
  message.msg_hdr.msg_iovlen = 2;
  CHECK(writev(ends[0], from, 2) == 2 * kPage && recvmmsg(ends[1], &message, 1, 0, nullptr) == 1);
  CHECK(string(Untouched(file, 6), kPage) == LargeFile::Page(400));

  CHECK(pwrite(file.fd, "/bin/true", 10, 700 * kPage) == 10 &&
        pwrite(file.fd, "/bin/true", 10, 800 * kPage) == 10);
  CHECK(stat(Untouched(file, 7), reinterpret_cast<struct stat*>(Untouched(file, 9))) == 0);
  char* arguments[] = {Untouched(file, 8), Untouched(file, 10), nullptr};
  pid_t child = 0;
  CHECK(posix_spawn(&child, "/bin/true", nullptr, nullptr, arguments, environ) == 0 &&
        Wait(child) == 0);
  CHECK(uname(reinterpret_cast<utsname*>(Untouched(file, 11))) == 0 &&
        string(Untouched(file, 11)) == "Linux");
  CHECK(getrandom(Untouched(file, 12), 30 * kPage, 0) == 30 * kPage);
  CHECK(pipe(reinterpret_cast<int*>(Untouched(file, 13))) == 0);
}

void ABufferMayBeLargerThanTheCache() {
  const LargeFile file;
  const int copy = Create(Elsewhere() + "/copy");
  CHECK(write(copy, file.map, LargeFile::kBytes) == LargeFile::kBytes);
  const int fd = Create("back");
  CHECK(ftruncate(fd, LargeFile::kBytes) == 0);
  CHECK(pread(copy, Map(fd, LargeFile::kBytes, kBoth, MAP_SHARED), LargeFile::kBytes, 0) ==
        LargeFile::kBytes);
  CHECK(Get("back") == Get("file"));
}

void ADirectReadLandsInAMapping() {
  const LargeFile file;
  CHECK(fsync(file.fd) == 0 && link("file", "again") == 0);
  const LargeFile target("target");
  const int direct = open("again", O_RDONLY | O_DIRECT);
  for (size_t index = 1; index < 8; ++index)
    CHECK(pread(direct, Untouched(target, index), kPage, 0) == kPage);
  target.Sweep();
  CHECK(ReadAt(target.fd, kPage, 700 * kPage) == LargeFile::Page(0));
}

void CallsThatWaitKeepTheirPages() {
  const LargeFile file;
  int ends[2] = {};
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  auto* const word = reinterpret_cast<volatile uint32_t*>(file.at(200));
  const pid_t receiver = Fork([&] { CHECK(read(ends[1], file.at(100), kPage) == 4); });
  const pid_t sleeper =
      Fork([&] { CHECK(syscall(SYS_futex, word, FUTEX_WAIT, 200, nullptr) == 0); });
  usleep(50'000);
  file.Sweep();
  Write(ends[0], "late");
  while (syscall(SYS_futex, word, FUTEX_WAKE, 1) != 1) usleep(1000);
  CHECK(Wait(receiver) == 0 && Wait(sleeper) == 0 && ReadAt(file.fd, 4, 100 * kPage) == "late");
}

void BadBuffersGiveEfault() {
  const int fd = Create("file", string(4 * kPage, 'a'));
  const int cut = Create("cut", string(2 * kPage, 'b'));
  char* const beyond = Map(cut, 2 * kPage, kBoth, MAP_SHARED);
  char* const forbidden = Map(-1, 2 * kPage, kBoth, MAP_PRIVATE | MAP_ANONYMOUS);
  CHECK(ftruncate(cut, kPage) == 0 && mprotect(forbidden + kPage, kPage, PROT_NONE) == 0);
  CHECK(symlink("file", "link") == 0 && setxattr("file", "user.a", "b", 1, 0) == 0);
  const int appending = open("file", O_WRONLY | O_APPEND);
  for (char* const good : {beyond, forbidden}) {
    char* const bad = good + kPage;
    const iovec piece = {bad, 8};
    CHECK_FAILS(pread(fd, bad, kPage, 0), EFAULT);
    CHECK_FAILS(pwrite(fd, bad, kPage, 0), EFAULT);
    CHECK_FAILS(write(appending, bad, kPage), EFAULT);
    CHECK_FAILS(preadv(fd, &piece, 1, 0), EFAULT);
    CHECK_FAILS(pwritev(fd, reinterpret_cast<iovec*>(bad), 1, 0), EFAULT);
    CHECK_FAILS(fstat(fd, reinterpret_cast<struct stat*>(bad - 8)), EFAULT);
    CHECK_FAILS(fstatfs(fd, reinterpret_cast<struct statfs*>(bad)), EFAULT);
    CHECK_FAILS(fcntl(fd, F_SETLK, bad), EFAULT);
    CHECK_FAILS(futimens(fd, reinterpret_cast<timespec*>(bad)), EFAULT);
    CHECK_FAILS(readlink("link", bad - 2, 10), EFAULT);
    CHECK_FAILS(getxattr("file", "user.a", bad, 10), EFAULT);
    CHECK_FAILS(sendfile(cut, fd, reinterpret_cast<off_t*>(bad), 1), EFAULT);
    CHECK_FAILS(syscall(SYS_getdents64, open(".", O_RDONLY), bad, kPage), EFAULT);
    CHECK_FAILS(open(bad, O_RDONLY), EFAULT);
    CHECK(pread(fd, good, 2 * kPage, 0) == kPage && pwrite(fd, good, 2 * kPage, kPage) == kPage);
    CHECK(pread(fd, bad - 1, kPage, 4 * kPage - 1) == 1 && pread(fd, bad, kPage, 4 * kPage) == 0);
  }
  CHECK(Get("file") == string(4 * kPage, 'a'));
}

bool Blocked(int signal) {
  sigset_t mask;
  return sigprocmask(SIG_BLOCK, nullptr, &mask) == 0 && sigismember(&mask, signal) == 1;
}

const LargeFile* handled_file = nullptr;
size_t handled = 0;

void BlockedSignalsStopNoPage() {
  const LargeFile file;
  handled_file = &file;
  struct sigaction action = {};
  action.sa_handler = [](int) { CHECK(handled_file->Shows(++handled * 100)); };
  sigfillset(&action.sa_mask);
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0 && raise(SIGUSR1) == 0);
  CHECK(sigaction(SIGUSR1, nullptr, &action) == 0 && sigismember(&action.sa_mask, SIGBUS) == 1);

  sigset_t mask = action.sa_mask;
  CHECK(!Blocked(SIGBUS) && sigdelset(&mask, SIGALRM) == 0 &&
        sigprocmask(SIG_BLOCK, &mask, nullptr) == 0);
  sigdelset(&mask, SIGUSR1);
  CHECK(raise(SIGUSR1) == 0 && sigsuspend(&mask) == -1);
  CHECK(raise(SIGUSR1) == 0 && ppoll(nullptr, 0, nullptr, &mask) == -1);
  CHECK(raise(SIGUSR1) == 0 && pselect(0, nullptr, nullptr, nullptr, nullptr, &mask) == -1 &&
        handled == 4);
  std::thread([&] { CHECK(Blocked(SIGBUS)), file.Sweep(); }).join();
}

sigjmp_buf landing;
siginfo_t caught;
void* frames[32];

[[gnu::noinline]] void* Touch(const volatile char* address) {
  if (sigsetjmp(landing, 1) == 0) static_cast<void>(*address);
  return __builtin_return_address(0);
}

void TheProgramsHandlersGetWhatIsTheirs() {
  const LargeFile file;
  struct sigaction action = {};
  CHECK(sigaction(SIGBUS, nullptr, &action) == 0 && action.sa_handler == SIG_DFL);
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    caught = *info;
    backtrace(frames, std::size(frames));
    siglongjmp(landing, 1);
  };
  CHECK(sigaction(SIGBUS, &action, nullptr) == 0);
  action.sa_flags |= SA_RESETHAND;
  CHECK(sigaction(SIGSEGV, &action, nullptr) == 0);
  file.Sweep();
  CHECK(caught.si_signo == 0 && ftruncate(file.fd, kPage) == 0);
  void* const caller = Touch(file.at(1));
  CHECK(caught.si_signo == SIGBUS && caught.si_addr == file.at(1) &&
        std::ranges::count(frames, caller) == 1);
  CHECK(mprotect(file.map, kPage, PROT_NONE) == 0);
  Touch(file.map);
  CHECK(caught.si_signo == SIGSEGV && InChild([&] { Touch(file.map); }) == 128 + SIGSEGV);
  CHECK(sigaction(SIGSEGV, nullptr, &action) == 0 && action.sa_handler == SIG_DFL);
}

void SentSignalsAreHeldIgnoredAndInherited() {
  CHECK(InChild([] { kill(getpid(), SIGBUS); }) == 128 + SIGBUS);
  CHECK(InChild([] { kill(getpid(), SIGSEGV); }) == 128 + SIGSEGV);
  sigset_t bus;
  CHECK(sigemptyset(&bus) == 0 && sigaddset(&bus, SIGBUS) == 0 &&
        sigprocmask(SIG_BLOCK, &bus, nullptr) == 0);
  CHECK(signal(SIGSEGV, SIG_IGN) == SIG_DFL && raise(SIGSEGV) == 0);
  CHECK(InChild([] {
          execl("/usr/bin/python3", "python3", "-c", R"(
import signal as s
assert s.getsignal(s.SIGSEGV) == s.SIG_IGN and s.SIGBUS in s.pthread_sigmask(s.SIG_BLOCK, []))",
                nullptr),
              _exit(1);
        }) == 0);
  CHECK(InChild([&] { raise(SIGBUS), sigprocmask(SIG_UNBLOCK, &bus, nullptr); }) == 128 + SIGBUS);
  int taken = 0;
  CHECK(raise(SIGBUS) == 0 && sigwait(&bus, &taken) == 0 && taken == SIGBUS);
}

}  // namespace

Scenarios FaultScenarios() {
  return {SCENARIO(TheKernelReadsAndWritesPagesThatNobodyHasTouched),
          SCENARIO(ABufferMayBeLargerThanTheCache),
          SCENARIO(ADirectReadLandsInAMapping),
          SCENARIO(CallsThatWaitKeepTheirPages),
          SCENARIO(BadBuffersGiveEfault),
          SCENARIO(BlockedSignalsStopNoPage),
          SCENARIO(TheProgramsHandlersGetWhatIsTheirs),
          SCENARIO(SentSignalsAreHeldIgnoredAndInherited)};
}

}  // namespace evfs::scenario
