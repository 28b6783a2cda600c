// Linked and drained requests of an io_uring, on files and sockets together.
#include <sys/socket.h>

#include <cstring>

#include "tests/programs/scenarios/uring.h"

namespace evfs::scenario {
namespace {

using std::string;

constexpr unsigned kLink = IOSQE_IO_LINK;

struct Stage {
  Stage() { CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0); }

  Uring ring;
  int file = Create("file");
  int read_only = open("file", O_RDONLY);
  int ends[2] = {};
  char buffer[16] = {};
};

void FileRequestsAreLinked() {
  Stage s;
  io_uring_prep_write(s.ring.Add(kLink), s.file, "one", 3, 0);
  io_uring_prep_fsync(s.ring.Add(kLink), s.file, 0);
  io_uring_prep_write(s.ring.Add(kLink | IOSQE_CQE_SKIP_SUCCESS), s.file, "two", 3, 3);
  io_uring_prep_fsync(s.ring.Add(kLink), s.file, 0);
  io_uring_prep_renameat(s.ring.Add(kLink), AT_FDCWD, "file", AT_FDCWD, "final", 0);
  io_uring_prep_read(s.ring.Add(), s.file, s.buffer, 6, 0);
  CHECK(s.ring.Finish(1) == Results{3, 0, Uring::kSilent, 0, 0, 6});
  CHECK(string(s.buffer) == "onetwo" && Get("final") == "onetwo");
}

void AFailureCancelsTheRest() {
  Stage s;
  for (const bool late : {false, true}) {
    const auto begin = [&] {
      late ? io_uring_prep_fsync(s.ring.Add(kLink), s.file, 0) : io_uring_prep_nop(s.ring.Add());
    };
    begin();
    io_uring_prep_read(s.ring.Add(kLink), s.file, s.buffer, 9, 0);
    io_uring_prep_send(s.ring.Add(kLink), s.ends[0], "no", 2, 0);
    io_uring_prep_write(s.ring.Add(), s.file, "no", 2, 0);
    CHECK(s.ring.Finish() == Results{0, 0, -ECANCELED, -ECANCELED} && Get("file").empty());
    begin();
    io_uring_prep_write(s.ring.Add(IOSQE_IO_HARDLINK), s.read_only, "no", 2, 0);
    io_uring_prep_send(s.ring.Add(), s.ends[0], "yes", 3, 0);
    const Results results = s.ring.Finish();
    CHECK(results[1] == -EBADF && results[2] == 3 && Read(s.ends[1], 3) == "yes");
  }
}

void AFileIsSent() {
  Stage s;
  Write(s.file, "content");
  io_uring_prep_read(s.ring.Add(kLink), s.file, s.buffer, 7, 0);
  io_uring_prep_send(s.ring.Add(), s.ends[0], s.buffer, 7, 0);
  CHECK(s.ring.Finish() == Results{7, 7} && Read(s.ends[1], 7) == "content");
}

void StoreWhatComes(bool registered) {
  Stage s;
  const int files[] = {s.ends[0], s.file};
  CHECK(!registered || io_uring_register_files(&s.ring.ring, files, 2) == 0);
  const unsigned fixed = registered ? IOSQE_FIXED_FILE : 0;
  const int socket = registered ? 0 : files[0];
  const int file = registered ? 1 : files[1];
  for (int round = 0; round < 300; ++round) {
    iovec pieces[] = {{s.buffer, 2}, {s.buffer + 2, 2}};
    io_uring_prep_recv(s.ring.Add(kLink | fixed), socket, s.buffer, 4, MSG_WAITALL);
    io_uring_prep_writev(s.ring.Add(kLink | fixed), file, pieces, 2, 0);
    io_uring_prep_fsync(s.ring.Add(kLink | fixed), file, 0);
    io_uring_prep_send(s.ring.Add(fixed), socket, "ok", 2, 0);
    s.ring.Submit();
    std::memset(pieces, 0, sizeof(pieces));
    const string sent = std::to_string(1000 + round);
    Write(s.ends[1], sent);
    CHECK(Read(s.ends[1], 2) == "ok" && Get("file") == sent);
    CHECK(s.ring.Finish() == Results{4, 4, 0, 2});
  }
}

void WhatIsReceivedIsStoredBeforeTheReply() { StoreWhatComes(false); }
void TheSameWithRegisteredFiles() { StoreWhatComes(true); }

void AWaitingChainTimesOutOrIsCancelled() {
  Stage s;
  __kernel_timespec brief = {0, 5'000'000};
  io_uring_prep_recv(s.ring.Add(kLink), s.ends[0], s.buffer, 4, 0);
  io_uring_prep_link_timeout(s.ring.Add(kLink), &brief, 0);
  io_uring_prep_write(s.ring.Add(), s.file, "no", 2, 0);
  CHECK(s.ring.Finish() == Results{-ECANCELED, -ETIME, -ECANCELED});
  io_uring_prep_recv(s.ring.Add(kLink), s.ends[0], s.buffer, 4, 0);
  io_uring_prep_write(s.ring.Add(), s.file, "no", 2, 0);
  s.ring.Submit();
  io_uring_prep_cancel64(s.ring.Add(), 0, 0);
  CHECK(s.ring.Finish() == Results{-ECANCELED, -ECANCELED, 0} && Get("file").empty());
  // This one is still waiting when the ring is closed.
  io_uring_prep_recv(s.ring.Add(kLink), s.ends[0], s.buffer, 4, 0);
  io_uring_prep_write(s.ring.Add(), s.file, "no", 2, 0);
  s.ring.Submit();
}

void AFileIsOpenedUsedAndClosedInOneChain() {
  Stage s;
  CHECK(io_uring_register_files_sparse(&s.ring.ring, 2) == 0);
  io_uring_prep_openat_direct(s.ring.Add(kLink), AT_FDCWD, "new", O_RDWR | O_CREAT, 0644, 1);
  io_uring_prep_write(s.ring.Add(kLink | IOSQE_FIXED_FILE), 1, "text", 4, 0);
  io_uring_prep_fsync(s.ring.Add(kLink | IOSQE_FIXED_FILE), 1, 0);
  io_uring_prep_close_direct(s.ring.Add(), 1);
  CHECK(s.ring.Finish() == Results{0, 4, 0, 0} && Get("new") == "text");
  io_uring_prep_write(s.ring.Add(IOSQE_FIXED_FILE), 1, "no", 2, 0);
  CHECK(s.ring.Finish() == Results{-EBADF});
}

void ADrainWaitsForAllBeforeIt() {
  Stage s;
  const pid_t sender = Fork([&] {
    usleep(50'000);
    Write(s.ends[1], "late");
  });
  char copy[5] = {};
  io_uring_prep_recv(s.ring.Add(), s.ends[0], s.buffer, 4, 0);
  io_uring_prep_write(s.ring.Add(IOSQE_IO_DRAIN), s.file, s.buffer, 4, 0);
  io_uring_prep_read(s.ring.Add(IOSQE_IO_DRAIN), s.file, copy, 4, 0);
  io_uring_prep_send(s.ring.Add(IOSQE_IO_DRAIN), s.ends[0], copy, 4, 0);
  CHECK(s.ring.Finish() == Results{4, 4, 4, 4} && Wait(sender) == 0 &&
        Read(s.ends[1], 4) == "late");
}

}  // namespace

Scenarios ChainScenarios() {
  return {SCENARIO(FileRequestsAreLinked),
          SCENARIO(AFailureCancelsTheRest),
          SCENARIO(AFileIsSent),
          SCENARIO(WhatIsReceivedIsStoredBeforeTheReply),
          SCENARIO(TheSameWithRegisteredFiles),
          SCENARIO(AWaitingChainTimesOutOrIsCancelled),
          SCENARIO(AFileIsOpenedUsedAndClosedInOneChain),
          SCENARIO(ADrainWaitsForAllBeforeIt)};
}

}  // namespace evfs::scenario
