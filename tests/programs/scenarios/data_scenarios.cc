// Data, holes, times and transfers.
#include <poll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <ctime>
#include <map>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

constexpr off_t kMiB = 1 << 20;

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

void HolesTakeNoSpace() {
  const int fd = Create("sparse");
  const string block(kMiB, 'x');
  for (const off_t at : {8 * kMiB, 5000 * kMiB}) CHECK(pwrite(fd, block.data(), kMiB, at) == kMiB);
  CHECK(fsync(fd) == 0 && StatOf(fd).st_blocks * 512 < 3 * kMiB);
  CHECK(lseek(fd, 0, SEEK_DATA) == 8 * kMiB && lseek(fd, 8 * kMiB, SEEK_HOLE) == 9 * kMiB);
  CHECK(lseek(fd, 9 * kMiB, SEEK_DATA) == 5000 * kMiB);
  CHECK_FAILS(lseek(fd, 5001 * kMiB, SEEK_DATA), ENXIO);
  CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 8 * kMiB, kMiB) == 0);
  CHECK(lseek(fd, 0, SEEK_DATA) == 5000 * kMiB && StatOf(fd).st_blocks * 512 < 2 * kMiB);
  CHECK(fallocate(fd, FALLOC_FL_ZERO_RANGE, 5000 * kMiB + 1, 2) == 0);
  CHECK(ReadAt(fd, 5, 5000 * kMiB - 1) == string("\0x\0\0x", 5));
}

void TimesKeepNanoseconds() {
  const int fd = Create("file");
  const timespec times[2] = {{-5, 123'456'789}, {4'000'000'000, 987'654'321}};
  CHECK(futimens(fd, times) == 0);
  struct statx info = {};
  CHECK(syscall(SYS_statx, AT_FDCWD, "file", 0, STATX_BASIC_STATS, &info) == 0);
  CHECK(info.stx_atime.tv_sec == -5 && info.stx_atime.tv_nsec == 123'456'789);
  CHECK(info.stx_mtime.tv_sec == 4'000'000'000 && info.stx_mtime.tv_nsec == 987'654'321);
  CHECK(info.stx_ino == StatOf(fd).st_ino);

  const timespec past[2] = {{1, 0}, {1, 0}};
  CHECK(futimens(fd, past) == 0 && utimensat(AT_FDCWD, ".", past, 0) == 0);
  const time_t before = time(nullptr);
  Write(fd, "x");
  CHECK(link("file", "other") == 0);
  CHECK(StatOf(fd).st_mtime >= before && StatOf(".").st_mtime >= before);
  CHECK(Nanoseconds(StatOf(fd).st_ctim) >= Nanoseconds(StatOf(fd).st_mtim));
}

void SpliceGoesThroughPipes() {
  const int from = Create("from", "0123456789");
  const int to = Create("to");
  int ends[2];
  CHECK(pipe(ends) == 0);
  off_t at = 2;
  CHECK(splice(from, &at, ends[1], nullptr, 5, 0) == 5 && at == 7);
  CHECK(splice(from, nullptr, ends[1], nullptr, 2, 0) == 2 && lseek(from, 0, SEEK_CUR) == 2);
  CHECK(splice(ends[0], nullptr, to, nullptr, 99, 0) == 7 && Get("to") == "2345601");
  CHECK_FAILS(splice(ends[0], nullptr, to, nullptr, 1, SPLICE_F_NONBLOCK), EAGAIN);
  CHECK_FAILS(splice(from, nullptr, to, nullptr, 1, 0), EINVAL);
}

void SendfileCrossesTheEdge() {
  string content;
  for (int i = 0; content.size() < 3 * kMiB; ++i) content += std::to_string(i);
  const int inner = Create("inner", content);
  const int outer = Create(Elsewhere() + "/outer");
  const auto send_all = [&](int to, int from) {
    for (off_t at = 0; at < static_cast<off_t>(content.size());) {
      CHECK(sendfile(to, from, &at, content.size()) > 0);
    }
  };
  send_all(outer, inner);
  send_all(Create("back"), outer);
  CHECK(Get("back") == content);
  CHECK_FAILS(copy_file_range(inner, nullptr, outer, nullptr, 1, 0), EXDEV);

  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const pid_t sender = Fork([&] { send_all(ends[0], inner); });
  string received;
  while (received.size() < content.size()) received += Read(ends[1], 65536);
  CHECK(received == content && Wait(sender) == 0);
}

void FilesAreAlwaysReady() {
  const int fd = Create("file");
  int ends[2];
  CHECK(pipe(ends) == 0);
  pollfd watches[] = {{ends[0], POLLIN, 0}, {fd, POLLIN | POLLOUT, 0}};
  CHECK(poll(watches, 2, -1) == 1 && watches[1].fd == fd);
  CHECK(watches[0].revents == 0 && watches[1].revents == (POLLIN | POLLOUT));
  fd_set readable;
  FD_ZERO(&readable);
  FD_SET(fd, &readable);
  FD_SET(ends[0], &readable);
  CHECK(select(ends[1], &readable, nullptr, nullptr, nullptr) == 1 && FD_ISSET(fd, &readable));
  CHECK(isatty(fd) == 0 && errno == ENOTTY);
}

void SizeLimitApplies() {
  const int fd = Create("file");
  const rlimit limit = {10, 10};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  CHECK(write(fd, "0123456789abc", 13) == 10);
  CHECK(InChild([&] { Write(fd, "x"); }) == 128 + SIGXFSZ);
  signal(SIGXFSZ, SIG_IGN);
  CHECK_FAILS(ftruncate(fd, 11), EFBIG);
  CHECK(Get("file") == "0123456789");
}

// However the file got so large, and although the appender has written to it before.
void AnAppendStopsAtTheLargestSize() {
  constexpr off_t kLargest = (off_t{1} << 44) - 4096;
  for (const bool by_writing : {false, true}) {
    const int plain = Create("file");
    const int fd = open("file", O_WRONLY | O_APPEND);
    for (int i = 0; i < 100; ++i) Write(fd, "first");
    CHECK(fsync(fd) == 0);
    Write(fd, "last");
    CHECK(by_writing ? pwrite(plain, "x", 1, kLargest - 4) == 1
                     : ftruncate(plain, kLargest - 3) == 0);
    CHECK(write(fd, "abcde", 5) == 3);
    CHECK_FAILS(write(fd, "de", 2), EFBIG);
    CHECK(lseek(fd, 0, SEEK_CUR) == kLargest);
    CHECK(fsync(fd) == 0 && syncfs(fd) == 0 && unlink("file") == 0);
  }
}

// With O_APPEND, and with one offset that all share.
void WritersNeverOverlap() {
  constexpr int kLines = 3000;
  for (const int flags : {O_WRONLY | O_APPEND, O_WRONLY}) {
    const int fd = Create("log", "", flags);
    std::vector<pid_t> writers;
    for (const char mark : {'a', 'b', 'c'}) {
      writers.push_back(Fork([&] {
        for (int i = 0; i < kLines; ++i) Write(fd, string(99, mark) + "\n");
      }));
    }
    for (const pid_t writer : writers) CHECK(Wait(writer) == 0);
    const string log = Get("log");
    std::map<string, int> lines;
    for (size_t at = 0; at < log.size(); at += 100) ++lines[log.substr(at, 100)];
    CHECK(lines.size() == 3);
    for (const auto& [line, count] : lines) CHECK(count == kLines);
    CHECK(lseek(fd, 0, SEEK_CUR) == 3 * kLines * 100);
  }
}

void AWriteIsSeenAtOnceByOthers() {
  constexpr int kTurns = 1000;
  const int fd = Create("file");
  Gate written;
  Gate seen;
  const pid_t reader = Fork([&] {
    const int own = open("file", O_RDONLY);
    for (int turn = 0; turn < kTurns; ++turn) {
      written.Pass();
      if (turn % 2 == 0) CHECK(StatOf("file").st_size == (turn + 1) * 8);
      CHECK(Read(own, 99) == std::to_string(10'000'000 + turn));
      seen.Open();
    }
  });
  for (int turn = 0; turn < kTurns; ++turn) {
    Write(fd, std::to_string(10'000'000 + turn));
    written.Open();
    seen.Pass();
  }
  CHECK(Wait(reader) == 0);
}

}  // namespace

Scenarios DataScenarios() {
  return {SCENARIO(HolesTakeNoSpace),
          SCENARIO(TimesKeepNanoseconds),
          SCENARIO(SpliceGoesThroughPipes),
          SCENARIO(SendfileCrossesTheEdge),
          SCENARIO(FilesAreAlwaysReady),
          SCENARIO(SizeLimitApplies),
          SCENARIO(AnAppendStopsAtTheLargestSize),
          SCENARIO(WritersNeverOverlap),
          SCENARIO(AWriteIsSeenAtOnceByOthers)};
}

}  // namespace evfs::scenario
