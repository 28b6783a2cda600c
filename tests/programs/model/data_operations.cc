// Calls that read, write, resize and sync a file.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"
#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

// Three pieces, of which the middle one is empty.
std::array<iovec, 3> Split(const char* data, size_t length, size_t cut) {
  char* bytes = const_cast<char*>(data);
  return {{{bytes, cut}, {bytes, 0}, {bytes + cut, length - cut}}};
}

void Write(World& world) {
  const int slot = PickFileSlot(world);
  const std::string_view bytes = PickBytes(world, PickLength(world));
  const auto pieces = Split(bytes.data(), bytes.size(), world.Below(bytes.size() + 1));
  const bool vector = !bytes.empty() && world.Chance(25);
  world.Compare(format("write{}(#{}, {})", vector ? "v" : "", slot, bytes.size()), [&](Side& side) {
    const int fd = side.fds[slot];
    return Returned(vector ? writev(fd, pieces.data(), pieces.size())
                           : write(fd, bytes.data(), bytes.size()));
  });
}

void WriteAt(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = PickAnyOffset(world, slot);
  const std::string_view bytes = PickBytes(world, PickLength(world));
  const auto pieces = Split(bytes.data(), bytes.size(), world.Below(bytes.size() + 1));
  const bool vector = !bytes.empty() && world.Chance(25);
  world.Compare(format("pwrite{}(#{}, {}, {})", vector ? "v" : "", slot, bytes.size(), offset),
                [&](Side& side) {
                  const int fd = side.fds[slot];
                  return Returned(vector ? pwritev(fd, pieces.data(), pieces.size(), offset)
                                         : pwrite(fd, bytes.data(), bytes.size(), offset));
                });
}

// Many writes with nothing between them, so that the engine falls behind.
void WriteBurst(World& world) {
  const int slot = PickFileSlot(world);
  const size_t piece = 1 + world.Below(300);
  const std::string_view bytes = PickBytes(world, piece * (1 + world.Below(2000)));
  world.Compare(format("write(#{}, {}) x {}", slot, piece, bytes.size() / piece), [&](Side& side) {
    int64_t total = 0;
    for (size_t done = 0; done < bytes.size(); done += piece) {
      const ssize_t count = write(side.fds[slot], bytes.data() + done, piece);
      if (count < 0) return Returned(count);
      total += count;
    }
    return Returned(total);
  });
}

void Read(World& world) {
  const int slot = PickFileSlot(world);
  const size_t length = PickLength(world);
  const size_t cut = world.Below(length + 1);
  const bool vector = length > 0 && world.Chance(25);
  world.Compare(format("read{}(#{}, {})", vector ? "v" : "", slot, length), [&](Side& side) {
    std::string buffer(length, '\1');
    const auto pieces = Split(buffer.data(), length, cut);
    const int fd = side.fds[slot];
    const ssize_t count =
        vector ? readv(fd, pieces.data(), pieces.size()) : read(fd, buffer.data(), length);
    return ReadInto(count, std::move(buffer));
  });
}

void ReadAt(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = PickAnyOffset(world, slot);
  const size_t length = PickLength(world);
  const size_t cut = world.Below(length + 1);
  const bool vector = length > 0 && world.Chance(25);
  world.Compare(format("pread{}(#{}, {}, {})", vector ? "v" : "", slot, length, offset),
                [&](Side& side) {
                  std::string buffer(length, '\1');
                  const auto pieces = Split(buffer.data(), length, cut);
                  const int fd = side.fds[slot];
                  const ssize_t count = vector ? preadv(fd, pieces.data(), pieces.size(), offset)
                                               : pread(fd, buffer.data(), length, offset);
                  return ReadInto(count, std::move(buffer));
                });
}

void Direct(World& world) {
  const Path path = PickPath(world, Want::kFile);
  const off_t offset = kPageBytes * world.Below(world.OneOf({2, 20, 600}));
  const std::string_view bytes = PickBytes(world, kPageBytes * (1 + world.Below(40)));
  const bool writing = world.Chance(50);
  const std::unique_ptr<char, decltype(&free)> buffer(
      static_cast<char*>(aligned_alloc(kPageBytes, bytes.size())), &free);
  const char* call = writing ? "pwrite" : "pread";
  world.Compare(format("O_DIRECT {}({}, {}, {})", call, path.Show(), bytes.size(), offset),
                [&](Side& side) {
                  const UniqueFd file(open(path.Full(side).c_str(), O_RDWR | O_DIRECT));
                  if (!file.valid()) return Returned(-1);
                  bytes.copy(buffer.get(), bytes.size());
                  if (writing)
                    return Returned(pwrite(file.get(), buffer.get(), bytes.size(), offset));
                  const ssize_t count = pread(file.get(), buffer.get(), bytes.size(), offset);
                  return ReadInto(count, std::string(buffer.get(), bytes.size()));
                });
}

void Stdio(World& world) {
  const Path path = PickPath(world, world.Chance(70) ? Want::kFile : Want::kNew);
  const char* mode = world.OneOf({"r+", "w+", "a+"});
  const std::string_view bytes = PickBytes(world, PickLength(world));
  world.Compare(
      format("fopen({}, {}), fwrite({}), fread", path.Show(), mode, bytes.size()), [&](Side& side) {
        FILE* file = fopen(path.Full(side).c_str(), mode);
        if (file == nullptr) return Returned(-1);
        const size_t written = fwrite(bytes.data(), 1, bytes.size(), file);
        const long end = ftell(file);
        rewind(file);
        Observation seen{.bytes = std::string(3 * kPageBytes, '\1')};
        const size_t count = fread(seen.bytes.data(), 1, seen.bytes.size(), file);
        seen.text =
            format("wrote {} up to {}, read {}, closed {}", written, end, count, fclose(file));
        return seen;
      });
}

// A directory's offsets are each file system's own.
void Seek(World& world) {
  const int slot = PickFileSlot(world);
  const int whence = world.Chance(2) ? 99 : world.OneOf({SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END});
  const off_t offset =
      whence == SEEK_SET ? PickAnyOffset(world, slot) : world.OneOf({0, 0, 77, -1, -5000});
  if (S_ISDIR(world.Stat(slot).st_mode)) return;
  world.Compare(format("lseek(#{}, {}, {})", slot, offset, whence),
                [&](Side& side) { return Returned(lseek(side.fds[slot], offset, whence)); });
}

void TruncateOpen(World& world) {
  const int slot = PickFileSlot(world);
  const off_t size = PickAnyOffset(world, slot);
  world.Compare(format("ftruncate(#{}, {})", slot, size),
                [&](Side& side) { return Returned(ftruncate(side.fds[slot], size)); });
}

void TruncateNamed(World& world) {
  const Path path = PickPath(world, Want::kFile);
  const auto size = static_cast<off_t>(PickLength(world));
  world.Compare(format("truncate({}, {})", path.Show(), size),
                [&](Side& side) { return Returned(truncate(path.Full(side).c_str(), size)); });
}

void AllocateWith(World& world, int mode) {
  const int slot = PickFileSlot(world);
  const off_t offset = PickAnyOffset(world, slot);
  const auto length = static_cast<off_t>(PickLength(world));
  world.Compare(
      format("fallocate(#{}, {:#x}, {}, {})", slot, mode, offset, length),
      [&](Side& side) { return Returned(fallocate(side.fds[slot], mode, offset, length)); });
}

void Allocate(World& world) { AllocateWith(world, world.OneOf({0, FALLOC_FL_KEEP_SIZE})); }
void Punch(World& world) { AllocateWith(world, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE); }
void Zero(World& world) {
  AllocateWith(world, FALLOC_FL_ZERO_RANGE | world.OneOf({0, FALLOC_FL_KEEP_SIZE}));
}

// Where holes lie is each file system's choice. What is skipped as one must read as zeroes.
void SeekData(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = PickOffset(world, slot);
  const struct stat info = world.Stat(slot);
  if (S_ISDIR(info.st_mode)) return;
  world.Compare(format("SEEK_HOLE and SEEK_DATA(#{}, {})", slot, offset), [&](Side& side) {
    const int fd = side.fds[slot];
    const off_t hole = lseek(fd, offset, SEEK_HOLE);
    if (hole < 0) return Returned(hole);
    const off_t data = lseek(fd, hole, SEEK_DATA);
    const off_t end = data < 0 ? info.st_size : data;
    std::string skipped(std::clamp<off_t>(end - hole, 0, kMiB), '\0');
    const bool zero = pread(fd, skipped.data(), skipped.size(), hole) < 0 ||
                      skipped.find_first_not_of('\0') == std::string::npos;
    const bool ordered = offset <= hole && hole <= end && end <= info.st_size;
    return Observation{
        .text = format("zero {}, ordered {}, {}", zero, ordered, lseek(fd, 0, SEEK_SET))};
  });
}

void Advise(World& world) {
  const int slot = PickFileSlot(world);
  const int advice = world.OneOf({POSIX_FADV_DONTNEED, POSIX_FADV_DONTNEED, POSIX_FADV_WILLNEED,
                                  POSIX_FADV_RANDOM, POSIX_FADV_SEQUENTIAL, 99});
  const off_t offset = PickOffset(world, slot);
  const off_t length = world.Chance(50) ? 0 : static_cast<off_t>(PickLength(world));
  world.Compare(
      format("posix_fadvise(#{}, {}, {}, {})", slot, offset, length, advice), [&](Side& side) {
        // To the end of a huge sparse file, WILLNEED would fill the kernel's cache with zeroes.
        const off_t bounded = advice == POSIX_FADV_WILLNEED ? length + 1 : length;
        return Observation{.error = posix_fadvise(side.fds[slot], offset, bounded, advice)};
      });
}

void Sync(World& world) {
  const int slot = PickSlot(world);
  const bool data_only = world.Chance(50);
  world.Compare(format("{}(#{})", data_only ? "fdatasync" : "fsync", slot), [&](Side& side) {
    return Returned(data_only ? fdatasync(side.fds[slot]) : fsync(side.fds[slot]));
  });
}

void SyncRange(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = PickAnyOffset(world, slot);
  const auto length = static_cast<off_t>(PickLength(world));
  const unsigned flags = world.Below(9);
  world.Compare(
      format("sync_file_range(#{}, {}, {}, {})", slot, offset, length, flags),
      [&](Side& side) { return Returned(sync_file_range(side.fds[slot], offset, length, flags)); });
}

}  // namespace

std::vector<Operation> DataOperations() {
  return {
      {"write", "core", 25, Write},
      {"pwrite", "core", 35, WriteAt},
      {"a burst of writes", "core", 2, WriteBurst},
      {"read", "core", 15, Read},
      {"pread", "core", 35, ReadAt},
      {"O_DIRECT", "core", 4, Direct},
      {"stdio", "core", 3, Stdio},
      {"lseek", "core", 12, Seek},
      {"ftruncate", "core", 8, TruncateOpen},
      {"truncate", "core", 3, TruncateNamed},
      {"fallocate", "core", 4, Allocate},
      {"posix_fadvise", "core", 4, Advise},
      {"fsync", "core", 3, Sync},
      {"sync_file_range", "core", 2, SyncRange},
      {"punching a hole", "holes", 6, Punch},
      {"zeroing a range", "holes", 4, Zero},
      {"SEEK_HOLE", "holes", 5, SeekData},
  };
}

}  // namespace evfs::model
