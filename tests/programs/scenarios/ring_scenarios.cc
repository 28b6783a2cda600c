// io_uring, one request at a time and many.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>
#include <thread>

#include "tests/programs/scenarios/uring.h"

namespace evfs::scenario {
namespace {

using std::string;

alignas(4096) char blocks[16][4096];

void ReadAndWrite(unsigned setup_flags) {
  Uring ring(setup_flags);
  const int fd = Create("file");
  char first[] = "ab";
  char second[] = "cde";
  const iovec pieces[] = {{first, 2}, {second, 3}};
  io_uring_prep_write(ring.Add(), fd, "0123", 4, 0);
  io_uring_prep_writev(ring.Add(), fd, pieces, 2, 4);
  CHECK(ring.Finish() == Results{4, 5} && Get("file") == "0123abcde");
  io_uring_prep_readv(ring.Add(), fd, pieces, 2, 1);
  io_uring_prep_read(ring.Add(), fd, blocks[0], 99, 7);
  io_uring_prep_read(ring.Add(), fd, blocks[1], 99, 50);
  io_uring_prep_read(ring.Add(), fd, blocks[2], 3, -1);
  io_uring_prep_fsync(ring.Add(), fd, IORING_FSYNC_DATASYNC);
  CHECK(ring.Finish() == Results{5, 2, 0, 3, 0});
  CHECK(string(first) + second == "123ab" && lseek(fd, 0, SEEK_CUR) == 3);
  io_uring_prep_fallocate(ring.Add(), fd, 0, 0, 8192);
  io_uring_prep_write(ring.Add(), open("file", O_RDONLY), "x", 1, 0);
  io_uring_prep_read(ring.Add(), fd, reinterpret_cast<void*>(8), 1, 0);
  io_uring_prep_read(ring.Add(), open(".", O_RDONLY), blocks[0], 1, 0);
  io_uring_prep_recv(ring.Add(), fd, blocks[0], 1, 0);
  CHECK(ring.Finish() == Results{0, -EBADF, -EFAULT, -EISDIR, -ENOTSOCK} &&
        StatOf(fd).st_size == 8192);
}

void RingReadsAndWrites() { ReadAndWrite(0); }
void RingWithAPollingThread() { ReadAndWrite(IORING_SETUP_SQPOLL); }
void RingWithWideEntries() { ReadAndWrite(IORING_SETUP_SQE128 | IORING_SETUP_CQE32); }
void RingThatDefersItsWork() {
  ReadAndWrite(IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
}

void RingPassesMappedPagesToTheKernel() {
  constexpr size_t kApart = 1 << 20;
  const int fd = Create("file", string(8 * kApart, 'a'));
  char* const map =
      static_cast<char*>(mmap(nullptr, 8 * kApart, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  int ends[2];
  CHECK(map != MAP_FAILED && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  Uring ring;
  iovec pieces[] = {{map + 2 * kApart, 2}, {map + 4 * kApart, 3}};
  msghdr message = {};
  message.msg_iov = &pieces[1];
  message.msg_iovlen = 1;
  io_uring_prep_send(ring.Add(), ends[0], map, 1, 0);
  io_uring_prep_writev(ring.Add(), ends[0], pieces, 1, 0);
  io_uring_prep_sendmsg(ring.Add(), ends[0], &message, 0);
  CHECK(ring.Finish() == Results{1, 2, 3} && Read(ends[1], 9) == "aaaaaa");
  io_uring_prep_recv(ring.Add(), ends[0], map + 6 * kApart, 4, 0);
  ring.Submit();
  Write(ends[1], "late");
  CHECK(ring.Finish() == Results{4} && Get("file").substr(6 * kApart, 5) == "latea");
}

void RingUsesNames() {
  Uring ring;
  const string here = WorkingDirectory();
  const string link = Elsewhere() + "/link";
  CHECK(symlink(here.c_str(), link.c_str()) == 0);
  const string through = link + "/folder/file";
  const string outside = Elsewhere() + "/outside";
  io_uring_prep_mkdirat(ring.Add(), AT_FDCWD, "folder", 0755);
  CHECK(ring.Finish() == Results{0});
  io_uring_prep_openat(ring.Add(), AT_FDCWD, through.c_str(), O_RDWR | O_CREAT, 0600);
  io_uring_prep_openat(ring.Add(), AT_FDCWD, outside.c_str(), O_RDWR | O_CREAT, 0600);
  io_uring_prep_openat(ring.Add(), AT_FDCWD, "missing", O_RDONLY, 0);
  const Results opened = ring.Finish();
  CHECK(opened[0] > 0 && opened[1] > 0 && opened[2] == -ENOENT);
  Write(opened[0], "four");
  struct statx about = {};
  io_uring_prep_statx(ring.Add(), opened[0], "", AT_EMPTY_PATH, STATX_SIZE, &about);
  io_uring_prep_symlinkat(ring.Add(), "target", AT_FDCWD, "soft");
  io_uring_prep_linkat(ring.Add(), AT_FDCWD, "folder/file", AT_FDCWD, "hard", 0);
  CHECK(ring.Finish() == Results{0, 0, 0} && about.stx_size == 4 && LinkTarget("soft") == "target");
  io_uring_prep_renameat(ring.Add(), AT_FDCWD, "hard", AT_FDCWD, "moved", 0);
  io_uring_prep_unlinkat(ring.Add(), AT_FDCWD, "folder/file", 0);
  io_uring_prep_close(ring.Add(), opened[0]);
  CHECK(ring.Finish() == Results{0, 0, 0} && Get("moved") == "four");
  CHECK_FAILS(write(opened[0], "x", 1), EBADF);
}

void RingHasRegisteredFilesAndBuffers() {
  Uring ring;
  CHECK(io_uring_register_ring_fd(&ring.ring) == 1);
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const int files[] = {Create("file"), ends[0], -1, -1};
  const iovec buffer = {blocks, sizeof(blocks)};
  CHECK(io_uring_register_files(&ring.ring, files, 4) == 0 && close(files[0]) == 0);
  CHECK(io_uring_register_buffers(&ring.ring, &buffer, 1) == 0);
  std::strcpy(blocks[0], "fixed");
  io_uring_prep_write_fixed(ring.Add(IOSQE_FIXED_FILE), 0, blocks[0], 5, 0, 0);
  io_uring_prep_write_fixed(ring.Add(IOSQE_FIXED_FILE), 1, blocks[0], 3, 0, 0);
  CHECK(ring.Finish() == Results{5, 3} && Get("file") == "fixed" && Read(ends[1], 3) == "fix");

  // The kernel must not take a slot of the mount's for a free one.
  io_uring_prep_openat_direct(ring.Add(), AT_FDCWD, "file", O_RDONLY, 0, 2);
  CHECK(ring.Finish() == Results{0});
  io_uring_prep_openat_direct(ring.Add(), AT_FDCWD, "new", O_RDWR | O_CREAT, 0644, 0);
  ring.last()->file_index = IORING_FILE_INDEX_ALLOC;
  CHECK(ring.Finish() == Results{3});
  io_uring_prep_read_fixed(ring.Add(IOSQE_FIXED_FILE), 2, blocks[1], 9, 1, 0);
  io_uring_prep_write(ring.Add(IOSQE_FIXED_FILE), 3, "third", 5, 0);
  CHECK(ring.Finish() == Results{4, 5} && string(blocks[1]) == "ixed" && Get("new") == "third");

  int other = Create("other");
  CHECK(io_uring_register_files_update(&ring.ring, 0, &ends[0], 1) == 1);
  io_uring_prep_files_update(ring.Add(), &other, 1, 1);
  io_uring_prep_close_direct(ring.Add(), 3);
  CHECK(ring.Finish() == Results{1, 0});
  for (const int slot : {0, 1, 3})
    io_uring_prep_write(ring.Add(IOSQE_FIXED_FILE), slot, "new", 3, 0);
  CHECK(ring.Finish() == Results{3, 3, -EBADF} && Read(ends[1], 3) == "new" &&
        Get("other") == "new");
  CHECK(Get("file") == "fixed" && io_uring_unregister_files(&ring.ring) == 0);
  io_uring_prep_write(ring.Add(IOSQE_FIXED_FILE), 1, "x", 1, 0);
  CHECK(ring.Finish() == Results{-EBADF});
}

void RingDoesDirectAndUncachedIo() {
  Uring ring;
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  const int buffered = open("file", O_RDONLY);
  for (int i = 0; i < 16; ++i) {
    io_uring_prep_write(ring.Add(), fd, std::memset(blocks[i], 'a' + i, 4096), 4096, i * 4096L);
  }
  CHECK(ring.Finish() == Results(16, 4096) && fsync(fd) == 0);
  for (const int reader : {fd, fd, buffered}) {
    CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
    std::memset(blocks, 0, sizeof(blocks));
    for (int i = 0; i < 16; ++i)
      io_uring_prep_read(ring.Add(), reader, blocks[i], 4096, (15 - i) * 4096L);
    CHECK(ring.Finish() == Results(16, 4096));
    for (int i = 0; i < 16; ++i)
      CHECK(string(blocks[i], 4096) == string(4096, static_cast<char>('p' - i)));
  }
}

// The library gathers the direct reads of a program that is behind, and expects it to come again.
void RingReadsForAProgramThatStaysAway() {
  constexpr unsigned kUnseen = 6;
  CHECK(fsync(Create("file", string(4096, 'a') + string(4096, 'b'))) == 0);
  const int fd = open("file", O_RDONLY | O_DIRECT);
  Uring ring;
  for (unsigned reads = 1; reads <= 12; ++reads) {
    io_uring_prep_read(ring.Add(), fd, blocks[0], 4096, 0);
    CHECK(ring.Finish() == Results{4096});
    for (unsigned i = 0; i < kUnseen; ++i) io_uring_prep_nop(ring.Add());
    ring.Submit();
    for (unsigned i = 0; i < reads; ++i) {
      io_uring_prep_read(ring.Add(), fd, std::memset(blocks[i], 0, 4096), 4096, 4096);
      ring.Submit();
    }
    while (io_uring_cq_ready(&ring.ring) < kUnseen + reads) usleep(100);
    Results expected(kUnseen, 0);
    expected.resize(kUnseen + reads, 4096);
    CHECK(ring.Finish() == expected);
    for (unsigned i = 0; i < reads; ++i) CHECK(string(blocks[i], 4096) == string(4096, 'b'));
  }
}

void RingCompletesWithoutBeingEntered() {
  Uring ring;
  const int fd = Create("file", "data");
  const int bell = eventfd(0, 0);
  CHECK(io_uring_register_eventfd(&ring.ring, bell) == 0);
  // The last comes after the library's thread has ended.
  for (const useconds_t pause : {0, 1000, 1'200'000}) {
    usleep(pause);
    io_uring_prep_fsync(ring.Add(), fd, 0);
    ring.Submit();
    for (eventfd_t rung = 0; io_uring_cq_ready(&ring.ring) == 0;) eventfd_read(bell, &rung);
    CHECK(ring.Finish() == Results{0});
  }
}

void RingIsAwaitedByAnotherThread() {
  constexpr int kRequests = 200;
  Uring ring;
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  Gate done;
  std::thread waiter([&] {
    for (int i = 0; i < kRequests; ++i) {
      io_uring_cqe* completion = nullptr;
      CHECK(io_uring_wait_cqe(&ring.ring, &completion) == 0 && completion->res == 4096);
      io_uring_cqe_seen(&ring.ring, completion);
      done.Open();
    }
  });
  for (int i = 0; i < kRequests; ++i) {
    io_uring_prep_write(ring.Add(), fd, blocks[0], 4096, i * 4096L);
    ring.Submit();
    done.Pass();
  }
  waiter.join();
}

void RingIsClosedAndForkedWithRequestsInFlight() {
  const int fd = Create("file", "", O_RDWR | O_DIRECT);
  const int lowest = dup(0);
  CHECK(close(lowest) == 0);
  for (int round = 0; round < 5; ++round) {
    Uring ring;
    for (int i = 0; i < 16; ++i) io_uring_prep_write(ring.Add(), fd, blocks[i], 4096, i * 4096L);
    ring.Submit();
    CHECK(InChild([&] { CHECK(close(ring.ring.ring_fd) == 0 && StatOf(fd).st_nlink == 1); }) == 0);
    if (round % 2 == 0) CHECK(ring.Finish() == Results(16, 4096));
  }
  CHECK(dup(0) == lowest);
}

}  // namespace

Scenarios RingScenarios() {
  return {SCENARIO(RingReadsAndWrites),
          SCENARIO(RingWithAPollingThread),
          SCENARIO(RingWithWideEntries),
          SCENARIO(RingThatDefersItsWork),
          SCENARIO(RingPassesMappedPagesToTheKernel),
          SCENARIO(RingUsesNames),
          SCENARIO(RingHasRegisteredFilesAndBuffers),
          SCENARIO(RingDoesDirectAndUncachedIo),
          SCENARIO(RingReadsForAProgramThatStaysAway),
          SCENARIO(RingCompletesWithoutBeingEntered),
          SCENARIO(RingIsAwaitedByAnotherThread),
          SCENARIO(RingIsClosedAndForkedWithRequestsInFlight)};
}

}  // namespace evfs::scenario
