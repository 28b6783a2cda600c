// Linux's and POSIX's asynchronous I/O.
#include <aio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/programs/scenarios/aio_ring.h"

namespace evfs::scenario {
namespace {

using std::string;

constexpr size_t kBlockBytes = AioRing::kBlockBytes;

char FillOf(uint64_t block) { return static_cast<char>('a' + block % 26); }

// More requests than the library keeps in flight, on files of two file systems in one context.
void AioMovesBlocks() {
  constexpr int kBlocks = 200;
  for (const int flags : {O_RDWR, O_RDWR | O_DIRECT}) {
    const int files[] = {Create("inner", "", flags), Create(Elsewhere() + "/outer")};
    AioRing ring;
    for (int i = 0; i < kBlocks; ++i) ring.Add(IOCB_CMD_PWRITE, files[i % 9 == 0], i, FillOf(i));
    CHECK(ring.Submit() == kBlocks);
    for (const io_event& event : ring.Take(kBlocks)) CHECK(event.res == kBlockBytes);
    ring.Add(IOCB_CMD_FSYNC, files[0], 0);
    CHECK(ring.Submit() == 1 && ring.Take(1).at(0).res == 0);

    for (int i = 0; i < kBlocks; ++i) ring.Add(IOCB_CMD_PREAD, files[i % 9 == 0], i);
    CHECK(ring.Submit() == kBlocks);
    const std::vector<io_event> events = ring.Take(kBlocks);
    CHECK(events.size() == kBlocks);
    for (const io_event& event : events) {
      CHECK(AioRing::BufferOf(event) == string(kBlockBytes, FillOf(event.data)));
    }
  }
}

// The kernel's ring of events goes round many times, and is emptied by one thread or by several.
void AioGivesEachEventOnce() {
  constexpr int kBlocks = 64;
  constexpr int kRounds = 30;
  string blocks;
  for (int i = 0; i < kBlocks; ++i) blocks += string(kBlockBytes, FillOf(i));
  CHECK(fsync(Create("file", blocks)) == 0);
  const int fd = open("file", O_RDONLY | O_DIRECT);
  AioRing ring(kBlocks);
  for (int round = 0; round < kRounds; ++round) {
    for (int i = 0; i < kBlocks; ++i) ring.Add(IOCB_CMD_PREAD, fd, i);
    CHECK(ring.Submit() == kBlocks);
    std::array<std::atomic<int>, kBlocks> seen = {};
    std::atomic<int> left = kBlocks;
    const auto take = [&] {
      while (left-- > 0) {
        const io_event event = ring.Take(1).at(0);
        CHECK(AioRing::BufferOf(event) == string(kBlockBytes, FillOf(event.data)));
        CHECK(seen.at(event.data)++ == 0);
      }
    };
    std::vector<std::jthread> others(round % 3);
    for (std::jthread& other : others) other = std::jthread(take);
    take();
  }
  const timespec none = {};
  CHECK(ring.Take(1, &none).empty());
}

// The library takes turns with two ways of making them.
void LargeDirectReadsAreWhole() {
  constexpr size_t kMebibyte = 1 << 20;
  string blocks;
  for (size_t i = 0; i < 6 * kMebibyte / kBlockBytes; ++i) blocks += string(kBlockBytes, FillOf(i));
  CHECK(fsync(Create("file", blocks)) == 0);
  const int fd = open("file", O_RDONLY | O_DIRECT);
  auto* const buffer = static_cast<char*>(
      mmap(nullptr, 4 * kMebibyte, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (size_t turn = 0; turn < 24; ++turn) {
    const size_t bytes = (1 + turn % 12) * kMebibyte / 4;
    const size_t offset = kMebibyte + turn * kBlockBytes;
    buffer[bytes] = '?';
    CHECK(pread(fd, buffer, bytes, offset) == static_cast<ssize_t>(bytes));
    CHECK(blocks.compare(offset, bytes, buffer, bytes) == 0 && buffer[bytes] == '?');
  }
  CHECK(mprotect(buffer, kMebibyte, PROT_READ) == 0);
  // More than it takes to come to the other way.
  for (int turn = 0; turn < 70; ++turn)
    CHECK_FAILS(pread(fd, buffer, kMebibyte, kMebibyte), EFAULT);
}

void AioReportsEndsAndErrors() {
  Put("file", "short");
  const int fd = open("file", O_RDONLY | O_DIRECT);
  AioRing ring;
  const timespec brief = {0, 1'000'000};
  ring.Add(IOCB_CMD_PREAD, fd, 0);
  CHECK(ring.Submit() == 1 && AioRing::BufferOf(ring.Take(1).at(0)) == "short");
  ring.Add(IOCB_CMD_PREAD, fd, 5);
  CHECK(ring.Submit() == 1 && ring.Take(1).at(0).res == 0);
  ring.Add(IOCB_CMD_PWRITE, fd, 0);
  CHECK_FAILS(ring.Submit(), EBADF);
  CHECK(ring.Take(1, &brief).empty());
}

// More of them than a process has rings.
void AioThatIsNotCollectedHoldsNothingUp() {
  constexpr int kContexts = 270;
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  std::deque<AioRing> rings;
  for (int i = 0; i < kContexts; ++i) {
    rings.emplace_back(1).Add(IOCB_CMD_PWRITE, fd, i, FillOf(i));
    CHECK(rings.back().Submit() == 1);
  }
  CHECK(fsync(fd) == 0);
  for (AioRing& ring : rings) CHECK(ring.Take(1).at(0).res == kBlockBytes);
  // The kernel takes many milliseconds to end each context, but ends all at once at an exit.
  _exit(0);
}

void AioWakesOthers() {
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  AioRing ring;
  std::thread waiter([&] { CHECK(ring.Take(1).at(0).res == kBlockBytes); });
  usleep(20'000);
  iocb& request = ring.Add(IOCB_CMD_PWRITE, fd, 0);
  request.aio_flags = IOCB_FLAG_RESFD;
  request.aio_resfd = eventfd(0, 0);
  eventfd_t count = 0;
  CHECK(ring.Submit() == 1 && eventfd_read(request.aio_resfd, &count) == 0 && count == 1);
  waiter.join();
}

void PosixAioMovesBlocks() {
  constexpr int kBlocks = 20;
  const int fd = Create("file");
  string blocks;
  for (int i = 0; i < kBlocks; ++i) blocks += string(kBlockBytes, FillOf(i));
  aiocb requests[kBlocks] = {};
  aiocb* list[kBlocks];
  for (int i = 0; i < kBlocks; ++i) {
    list[i] = &requests[i];
    requests[i].aio_fildes = fd;
    requests[i].aio_lio_opcode = LIO_WRITE;
    requests[i].aio_offset = static_cast<off_t>(i * kBlockBytes);
    requests[i].aio_buf = &blocks[i * kBlockBytes];
    requests[i].aio_nbytes = kBlockBytes;
    requests[i].aio_sigevent.sigev_notify = SIGEV_NONE;
  }
  CHECK(lio_listio(LIO_WAIT, list, kBlocks, nullptr) == 0);
  CHECK(aio_fsync(O_SYNC, list[0]) == 0 && aio_suspend(list, 1, nullptr) == 0);
  CHECK(aio_return(list[0]) == 0 && Get("file") == blocks);
  requests[0].aio_offset = kBlockBytes;
  CHECK(aio_read(list[0]) == 0 && aio_suspend(list, 1, nullptr) == 0);
  CHECK(aio_return(list[0]) == kBlockBytes && blocks[0] == FillOf(1));
}

}  // namespace

Scenarios AsyncScenarios() {
  return {SCENARIO(AioMovesBlocks),
          SCENARIO(AioGivesEachEventOnce),
          SCENARIO(LargeDirectReadsAreWhole),
          SCENARIO(AioReportsEndsAndErrors),
          SCENARIO(AioThatIsNotCollectedHoldsNothingUp),
          SCENARIO(AioWakesOthers),
          SCENARIO(PosixAioMovesBlocks)};
}

}  // namespace evfs::scenario
