// Reads one file of FOLDER past the cache, while another process cuts, punches and replaces it, and
// fills the space that this frees with other bytes. It prints "busy" once it has read some, and
// ends after SECONDS. The status is 3 if the engine has gone, and 1 if it saw a foreign byte.
//
//   racing_reader FOLDER SECONDS direct|mapped
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "evfs/base/clock.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/unique_fd.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr uint64_t kFileBytes = 3 * kMiB;
constexpr std::byte kOwn{'o'};
constexpr std::byte kForeign{'F'};

void Check(bool holds, const char* what) {
  if (!holds && errno == EIO) _exit(3);
  Require(holds, what);
}

UniqueFd Fill(const char* name, std::byte content) {
  UniqueFd file(open(name, O_RDWR | O_CREAT | O_DIRECT, 0644));
  const PageBuffer bytes(kFileBytes);
  std::ranges::fill(bytes.bytes(), content);
  Check(file.valid() && pwrite(file.get(), bytes.data(), kFileBytes, 0) == kFileBytes, "filling");
  return file;
}

void Disturb() {
  for (uint32_t round = 0;; ++round) {
    const UniqueFd own = Fill("own", kOwn);
    usleep(3000);
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    Check(round % 3 == 0   ? ftruncate(own.get(), 0) == 0
          : round % 3 == 1 ? fallocate(own.get(), punch, 0, 2 * kMiB) == 0
                           : unlink("own") == 0,
          "taking space away");
    Check(fsync(own.get()) == 0, "fsync");
    Check(ftruncate(Fill("foreign", kForeign).get(), 0) == 0, "ftruncate");
  }
}

long ReadAsynchronously(aio_context_t context, int fd, std::span<std::byte> buffer, off_t offset) {
  iocb request = {};
  request.aio_fildes = fd;
  request.aio_buf = reinterpret_cast<uintptr_t>(buffer.data());
  request.aio_nbytes = buffer.size();
  request.aio_offset = offset;
  iocb* requests = &request;
  io_event event = {};
  Check(syscall(SYS_io_submit, context, 1, &requests) == 1 &&
            syscall(SYS_io_getevents, context, 1, 1, &event, nullptr) == 1,
        "asynchronous I/O");
  errno = static_cast<int>(-event.res);
  return event.res;
}

void Main(int seconds, bool mapped) {
  Fill("own", kOwn);
  if (fork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Disturb();
  }
  aio_context_t context = 0;
  Require(syscall(SYS_io_setup, 4, &context) == 0, "io_setup");
  const PageBuffer memory(kMiB);
  std::minstd_rand random;
  uint64_t good_reads = 0;
  for (const int64_t end_ns = MonotonicNs() + seconds * kSecondNs;
       MonotonicNs() < end_ns || good_reads < 100;) {
    const UniqueFd file(open("own", O_RDONLY | (mapped ? 0 : O_DIRECT)));
    for (int count = 0; count < 20 && file.valid(); ++count) {
      const auto buffer = memory.bytes().first(kPageBytes << random() % 3 * 4);
      const auto offset = static_cast<off_t>(random() % (kFileBytes / kPageBytes) * kPageBytes);
      const long got = random() % 2 == 0 ? pread(file.get(), buffer.data(), buffer.size(), offset)
                                         : ReadAsynchronously(context, file.get(), buffer, offset);
      Require(std::ranges::find(buffer, kForeign) == buffer.end(), "seeing only its own bytes");
      Check(got >= 0, "reading");
      if (got > 0 && buffer[0] == kOwn && ++good_reads == 100) dprintf(STDOUT_FILENO, "busy\n");
    }
  }
  int status = 0;
  if (waitpid(-1, &status, WNOHANG) > 0) _exit(WEXITSTATUS(status));
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 4 && chdir(argv[1]) == 0,
                      "usage: racing_reader FOLDER SECONDS direct|mapped");
  evfs::test::Main(atoi(argv[2]), std::string(argv[3]) == "mapped");
}
