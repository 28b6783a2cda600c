// Is always in the middle of some call in FOLDER, in four threads, until it is killed. It holds an
// unlinked file, a lock and a mapping, and prints "busy" once it does.
//
//   churn FOLDER
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <thread>

#include "evfs/base/unique_fd.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr size_t kFileBytes = 3 << 20;

UniqueFd Open(const char* name, int flags = 0) {
  UniqueFd file(open(name, O_RDWR | O_CREAT | flags, 0644));
  Require(file.valid(), "open");
  return file;
}

void Write(const UniqueFd& file, size_t bytes, off_t offset) {
  static const std::string data(kFileBytes, 'c');
  Require(pwrite(file.get(), data.data(), bytes, offset) == static_cast<ssize_t>(bytes), "pwrite");
}

void WriteSmall() {
  const UniqueFd file = Open("shared");
  for (uint64_t step = 0;; ++step) Write(file, 64, step * 4099 % kFileBytes);
}

void WriteLargeAndRead() {
  const UniqueFd file = Open("shared", O_APPEND);
  for (uint64_t step = 0;; ++step) {
    Write(file, 300'000, 0);
    char bytes[5000];
    Require(pread(file.get(), bytes, sizeof(bytes), step % kFileBytes) >= 0, "pread");
    if (step % 4 == 3) Require(ftruncate(file.get(), kFileBytes) == 0, "ftruncate");
    if (step % 16 == 15) Require(fsync(file.get()) == 0, "fsync");
  }
}

// All that a program does without the engine.
void WorkAlone() {
  const UniqueFd direct = Open("shared", O_DIRECT);
  const UniqueFd locked = Open("briefly-locked");
  alignas(4096) static char page[4096];
  for (uint64_t step = 0;; ++step) {
    Require(pread(direct.get(), page, sizeof(page), step % 700 * sizeof(page)) >= 0, "pread");
    const UniqueFd temporary = Open("contested");
    Write(temporary, 100, 0);
    Require(pread(temporary.get(), page, 100, 0) >= 0, "pread");
    Require(rename("contested", "moved") == 0 || errno == ENOENT, "rename");
    Require(unlink("moved") == 0 || errno == ENOENT, "unlink");
    for (const short type : {F_RDLCK, F_UNLCK}) {
      const struct flock byte = {type, SEEK_SET, 0, 1, 0};
      Require(fcntl(locked.get(), F_SETLKW, &byte) == 0, "fcntl");
    }
  }
}

void ChangeNames() {
  const std::string own = "own-" + std::to_string(getpid());
  while (true) {
    Write(Open(own.c_str()), 5000, 0);
    Require(rename(own.c_str(), "renamed") == 0, "rename");
    Require(mkdir(own.c_str(), 0755) == 0 && rmdir(own.c_str()) == 0, "mkdir and rmdir");
  }
}

void Main(const char* folder) {
  Require(chdir(folder) == 0, folder);
  const std::string name = "unlinked-" + std::to_string(getpid());
  const UniqueFd unlinked = Open(name.c_str());
  Write(unlinked, kFileBytes, 0);
  Require(unlink(name.c_str()) == 0, "unlink");
  Require(mmap(nullptr, 4096, PROT_READ, MAP_SHARED, unlinked.get(), 0) != MAP_FAILED, "mmap");
  // Waits for an earlier churn's lock, which must go when that dies.
  const UniqueFd locked = Open("locked");
  Require(lockf(locked.get(), F_LOCK, 0) == 0, "lockf");

  const std::jthread small(WriteSmall);
  const std::jthread large(WriteLargeAndRead);
  const std::jthread alone(WorkAlone);
  dprintf(STDOUT_FILENO, "busy\n");
  ChangeNames();
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 2, "usage: churn FOLDER");
  evfs::test::Main(argv[1]);
}
