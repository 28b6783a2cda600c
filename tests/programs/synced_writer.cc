// Takes numbered steps, each of which it syncs, and prints the number of steps done after each.
//
//   synced_writer FOLDER DONE LAST
//
// First checks that FOLDER holds all of the first DONE steps, and nothing that was never written.
// Then carries on up to step LAST. Exits with 3 if a call gives EIO, and with 1 on other failures.
#include <fcntl.h>

#include <algorithm>

#include "evfs/base/unique_fd.h"
#include "tests/programs/pattern.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

// A step appends a record to "log", overwrites a slot of "table", and replaces "current". It also
// writes to "scratch", which it never syncs.
constexpr size_t kRecordBytes = 700;
constexpr size_t kSlotBytes = 40'000;
constexpr uint64_t kSlots = 37;
constexpr size_t kScratchBytes = 30'000;
constexpr uint64_t kScratchPieces = 300;
constexpr uint64_t kLogKey = 0;
constexpr uint64_t kScratchKey = 1;

std::string Slot(uint64_t step) { return Pattern(2 + step, 0, kSlotBytes); }
std::string Current(uint64_t step) { return Pattern(2 + step, kSlotBytes, 1 + step * 977 % 9000); }

void Call(bool succeeded, const char* what) {
  if (!succeeded && errno == EIO) std::_Exit(3);
  Require(succeeded, what);
}

UniqueFd Open(const std::string& path, int flags = 0) {
  UniqueFd file(open(path.c_str(), O_RDWR | O_CREAT | flags, 0644));
  Call(file.valid(), "open");
  return file;
}

void Write(const UniqueFd& file, const std::string& bytes, uint64_t offset) {
  Call(pwrite(file.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes), "pwrite");
}

std::string Content(const std::string& path) {
  const UniqueFd file = Open(path);
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  Call(pread(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes), "pread");
  return bytes;
}

void RequireEither(std::string_view found, const std::string& old, const std::string& fresh,
                   const std::string& what) {
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] != old[i] && found[i] != fresh[i]) {
      Require(false, what + " has a wrong byte at " + std::to_string(i));
    }
  }
}

void RequireOwnBytesOrZeroes(const std::string& found, uint64_t key, const char* what) {
  RequireEither(found, std::string(found.size(), '\0'), Pattern(key, 0, found.size()), what);
}

// Step number `done` may have been under way.
void Check(const std::string& folder, uint64_t done) {
  const std::string log = Content(folder + "/log");
  Require(log.starts_with(Pattern(kLogKey, 0, done * kRecordBytes)), "log lost a synced record");
  Require(log.size() <= (done + 1) * kRecordBytes, "log is too long");
  RequireOwnBytesOrZeroes(log, kLogKey, "log");
  RequireOwnBytesOrZeroes(Content(folder + "/scratch"), kScratchKey, "scratch");

  const std::string table = Content(folder + "/table");
  Require(table.size() >= std::min(done, kSlots) * kSlotBytes, "table is too short");
  for (uint64_t step = done - std::min(done, kSlots); step < done; ++step) {
    RequireEither(std::string_view(table).substr(step % kSlots * kSlotBytes, kSlotBytes),
                  Slot(step), Slot(step + kSlots == done ? done : step),
                  "slot of step " + std::to_string(step));
  }

  if (done == 0) return;
  const std::string current = Content(folder + "/current");
  Require(current == Current(done - 1) || current == Current(done),
          "current is neither old nor new");
}

void Run(const std::string& folder, uint64_t done, uint64_t last) {
  const UniqueFd log = Open(folder + "/log", O_APPEND);
  const UniqueFd table = Open(folder + "/table");
  const UniqueFd scratch = Open(folder + "/scratch");
  const UniqueFd directory(open(folder.c_str(), O_RDONLY));
  Call(ftruncate(log.get(), done * kRecordBytes) == 0, "ftruncate");
  for (uint64_t step = done; step < last; ++step) {
    const uint64_t offset = step * 7 % kScratchPieces * kScratchBytes;
    if (step % 100 == 99) Call(ftruncate(scratch.get(), offset / 2) == 0, "ftruncate");
    Write(scratch, Pattern(kScratchKey, offset, kScratchBytes), offset);

    Write(log, Pattern(kLogKey, step * kRecordBytes, kRecordBytes), 0);
    Call(fsync(log.get()) == 0, "fsync");
    Write(table, Slot(step), step % kSlots * kSlotBytes);
    Call(fdatasync(table.get()) == 0, "fdatasync");
    Write(Open(folder + "/next", O_TRUNC | O_SYNC), Current(step), 0);
    Call(rename((folder + "/next").c_str(), (folder + "/current").c_str()) == 0, "rename");
    Call(fsync(directory.get()) == 0, "fsync of the folder");
    dprintf(STDOUT_FILENO, "%lu\n", step + 1);
  }
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 4, "usage: synced_writer FOLDER DONE LAST");
  evfs::test::Check(argv[1], std::stoull(argv[2]));
  evfs::test::Run(argv[1], std::stoull(argv[2]), std::stoull(argv[3]));
}
