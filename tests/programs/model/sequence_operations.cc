// Calls with nothing between them, so that each finds the engine behind on those before it.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "evfs/base/page_buffer.h"
#include "evfs/base/unique_fd.h"
#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

void Add(Observation& all, const Observation& next) {
  all.text += format("{} {}; ", next.error, next.text);
  all.bytes += next.bytes;
}

Observation ReadAt(int fd, size_t length, off_t offset) {
  std::string buffer(length, '\1');
  const ssize_t count = pread(fd, buffer.data(), length, offset);
  return ReadInto(count, std::move(buffer));
}

void WriteAndLook(World& world) {
  const int slot = PickFileSlot(world);
  const off_t base = PickOffset(world, slot);
  std::vector<std::pair<off_t, std::string>> writes(1 + world.Below(12));
  for (auto& [offset, bytes] : writes) {
    offset = base + static_cast<off_t>(world.Below(6000));
    bytes = PickBytes(world, 1 + world.Below(3000));
  }
  world.Compare(format("pwrite, pread and fstat(#{}) x {} near {}", slot, writes.size(), base),
                [&](Side& side) {
                  const int fd = side.fds[slot];
                  Observation all;
                  for (const auto& [offset, bytes] : writes) {
                    Add(all, Returned(pwrite(fd, bytes.data(), bytes.size(), offset)));
                    Add(all, ReadAt(fd, 9000, base));
                    struct stat info = {};
                    Add(all, Described(fstat(fd, &info), info));
                  }
                  return all;
                });
}

void UseTemporaryFile(World& world) {
  const Path first = PickPath(world, Want::kNew);
  const Path second = PickPath(world, Want::kNew);
  const mode_t mode = PickMode(world);
  const std::string_view bytes = PickBytes(world, world.Below(5000));
  const uint64_t steps = world.Below(64);
  const auto takes = [steps](int step) { return (steps >> step & 1) != 0; };
  world.Compare(
      format("create {}, and steps {:#b} by way of {}", first.Show(), steps, second.Show()),
      [&](Side& side) {
        const std::string from = first.Full(side);
        const std::string to = second.Full(side);
        const UniqueFd file(open(from.c_str(), O_RDWR | O_CREAT | O_EXCL, mode));
        Observation all = Succeeded(file.get());
        if (!file.valid()) return all;
        struct stat info = {};
        Add(all, Returned(write(file.get(), bytes.data(), bytes.size())));
        if (takes(0))
          Add(all,
              Returned(renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE)));
        if (takes(1)) Add(all, Returned(access(from.c_str(), W_OK)));
        if (takes(2) && takes(3))
          Add(all, ReadAt(UniqueFd(open(to.c_str(), O_RDONLY | O_NONBLOCK)).get(), 5000, 0));
        if (takes(4)) Add(all, Returned(unlink(from.c_str())));
        if (takes(5)) Add(all, Described(fstat(file.get(), &info), info));
        Add(all, ReadAt(file.get(), 5000, 0));
        return all;
      });
}

// The second and third come from where the first found the pages.
void ReadDirectAroundAWrite(World& world) {
  const Path path = PickPath(world, Want::kFile);
  const auto offset = static_cast<off_t>(kPageBytes * world.Below(world.OneOf({2, 20, 600})));
  const PageBuffer buffer(kPageBytes * (1 + world.Below(20)));
  const std::string_view bytes = PickBytes(world, 1 + world.Below(100));
  world.Compare(
      format("O_DIRECT pread({}, {}, {}) x 3, and a write", path.Show(), buffer.size(), offset),
      [&](Side& side) {
        const UniqueFd plain(open(path.Full(side).c_str(), O_RDWR));
        const UniqueFd direct(open(path.Full(side).c_str(), O_RDWR | O_DIRECT));
        Observation all = Succeeded(direct.get());
        for (int count = 0; count < 3 && direct.valid(); ++count) {
          if (count == 2)
            Add(all, Returned(pwrite(plain.get(), bytes.data(), bytes.size(), offset + 7)));
          const ssize_t got = pread(direct.get(), buffer.data(), buffer.size(), offset);
          Add(all, ReadInto(got, {reinterpret_cast<char*>(buffer.data()), buffer.size()}));
        }
        return all;
      });
}

}  // namespace

std::vector<Operation> SequenceOperations() {
  return {
      {"writing and looking", "core", 8, WriteAndLook},
      {"a temporary file", "core", 8, UseTemporaryFile},
      {"direct reads round a write", "core", 3, ReadDirectAroundAWrite},
  };
}

}  // namespace evfs::model
