// Makes calls in FOLDER that need no engine. It does so a few times, stops the engine, and does so
// again, so any wait would last for ever. With "mapped", the device is persistent memory.
//
//   alone FOLDER ENGINE_PID direct|mapped
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "evfs/base/page_buffer.h"
#include "evfs/base/unique_fd.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr uint32_t kPages = 3 * kClusterPages;

UniqueFd Open(const char* name, int flags) {
  UniqueFd file(open(name, O_RDWR | flags, 0644));
  Require(file.valid(), name);
  return file;
}

void AppendAndReadBack(const UniqueFd& file, uint32_t round) {
  const auto size = static_cast<off_t>((round + 1) * sizeof(round));
  uint32_t found = 0;
  Require(write(file.get(), &round, sizeof(round)) == sizeof(round), "write");
  Require(pread(file.get(), &found, sizeof(found), size - sizeof(found)) == sizeof(found) &&
              found == round,
          "reading back");
}

void LockAndUnlock(const UniqueFd& file) {
  for (const int command : {F_SETLK, F_OFD_SETLKW}) {
    for (const short type : {F_WRLCK, F_RDLCK, F_UNLCK}) {
      const struct flock byte = {type, SEEK_SET, command, 1, 0};
      Require(fcntl(file.get(), command, &byte) == 0, "fcntl");
    }
  }
  Require(flock(file.get(), LOCK_EX) == 0 && flock(file.get(), LOCK_UN) == 0, "flock");
}

void UseTemporaryFile() {
  AppendAndReadBack(Open("temporary", O_CREAT | O_EXCL), 0);
  Require(rename("temporary", "renamed") == 0 && access("temporary", F_OK) != 0 &&
              access("renamed", W_OK) == 0 && unlink("renamed") == 0,
          "changing names");
}

void ReadTable(const UniqueFd& table, uint32_t page, aio_context_t context) {
  const PageBuffer buffer(kPageBytes);
  iocb request = {};
  request.aio_fildes = table.get();
  request.aio_buf = reinterpret_cast<uintptr_t>(buffer.data());
  request.aio_nbytes = kPageBytes;
  request.aio_offset = static_cast<int64_t>(page * kPageBytes);
  iocb* requests = &request;
  io_event event = {};
  Require(context == 0
              ? pread(table.get(), buffer.data(), kPageBytes, request.aio_offset) == kPageBytes
              : syscall(SYS_io_submit, context, 1, &requests) == 1 &&
                    syscall(SYS_io_getevents, context, 1, 1, &event, nullptr) == 1 &&
                    event.res == kPageBytes && event.obj == reinterpret_cast<uintptr_t>(requests),
          "reading the table");
  Require(std::memcmp(buffer.data(), &page, sizeof(page)) == 0, "the table's content");
}

void ForkAndWait() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0, "fork");
}

void Main(pid_t engine, bool mapped) {
  const UniqueFd table = Open("table", O_CREAT | O_DIRECT);
  const PageBuffer cluster(kClusterBytes);
  for (uint32_t page = 0; page < kPages; ++page) {
    std::memcpy(cluster.data() + page % kClusterPages * kPageBytes, &page, sizeof(page));
    if ((page + 1) % kClusterPages != 0) continue;
    Require(write(table.get(), cluster.data(), kClusterBytes) == kClusterBytes, "write");
  }
  if (mapped) Require(fcntl(table.get(), F_SETFL, 0) == 0, "F_SETFL");
  aio_context_t context = 0;
  Require(syscall(SYS_io_setup, 4, &context) == 0, "io_setup");
  const UniqueFd log = Open("log", O_CREAT | O_APPEND);
  const UniqueFd locked = Open("locked", O_CREAT);

  constexpr uint32_t kRounds = 50;
  constexpr uint32_t kRoundsAlone = 10;
  for (uint32_t round = 0; round < kRounds; ++round) {
    if (round == kRounds - kRoundsAlone) {
      // So that it has applied all, and then sleeps with nothing half changed.
      Require(fsync(locked.get()) == 0, "fsync");
      usleep(50'000);
      Require(kill(engine, SIGSTOP) == 0, "kill");
    }
    // A thread starts to keep track of its writes once it has had to wait for one.
    if (round < 5) usleep(10'000);
    AppendAndReadBack(log, round);
    struct stat about = {};
    Require(fstat(log.get(), &about) == 0 &&
                about.st_size == static_cast<off_t>((round + 1) * sizeof(round)),
            "fstat");
    LockAndUnlock(locked);
    UseTemporaryFile();
    ReadTable(table, round * 37 % kPages, 0);
    ReadTable(table, round * 41 % kPages, context);
    ForkAndWait();
  }
  Require(kill(engine, SIGCONT) == 0, "kill");
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 4 && chdir(argv[1]) == 0,
                      "usage: alone FOLDER ENGINE_PID direct|mapped");
  evfs::test::Main(atoi(argv[2]), std::string(argv[3]) == "mapped");
}
