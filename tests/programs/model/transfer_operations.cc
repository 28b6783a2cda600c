// Calls that move data without read or write: mappings, copies, and other programs.
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "evfs/base/units.h"
#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

// Looks at a mapping before and after a write to the file, and at the file after a store.
void Map(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = RoundDown(PickOffset(world, slot), kPageBytes);
  // Stores to a short mapping are found by comparing, and those to a long one in the page tables.
  const size_t length = PickLength(world) + (world.Chance(40) ? 128 * kKiB : 0);
  const int protection = world.OneOf({PROT_READ, PROT_READ | PROT_WRITE});
  const int sharing = world.OneOf({MAP_SHARED, MAP_SHARED, MAP_PRIVATE});
  const bool sync = world.Chance(10);
  const struct stat info = world.Stat(slot);
  // Pages beyond the end of the file cannot be touched.
  const size_t inside = std::clamp<off_t>(info.st_size - offset, 0, static_cast<off_t>(length));
  const std::string_view written = PickBytes(world, inside / 3);
  const std::string_view stored = PickBytes(world, inside / 2);
  const std::string description =
      format("mmap({}, {}, {}, #{}, {}), pwrite({}), store({}), msync {}", length, protection,
             sharing, slot, offset, written.size(), stored.size(), sync);
  world.Compare(description, [&](Side& side) {
    const int fd = side.fds[slot];
    char* map = static_cast<char*>(mmap(nullptr, length, protection, sharing, fd, offset));
    if (map == MAP_FAILED) return Returned(-1);
    Observation seen{.bytes = std::string(map, inside)};
    if (sharing == MAP_SHARED) {
      seen.text += format("wrote {} ", pwrite(fd, written.data(), written.size(), offset));
      seen.bytes.append(map, inside);
    }
    if ((protection & PROT_WRITE) != 0) stored.copy(map + inside - stored.size(), stored.size());
    if (sync) seen.text += format("synced {} ", msync(map, length, MS_SYNC));
    std::string file(inside, '\1');
    seen.text += format("read {} ", pread(fd, file.data(), inside, offset));
    seen.bytes += file;
    seen.text += format("unmapped {}", munmap(map, length));
    return seen;
  });
}

// A mapping grows or shrinks, and must then show and change the file like any other.
void Remap(World& world) {
  const int slot = PickFileSlot(world);
  const off_t offset = RoundDown(PickOffset(world, slot), kPageBytes);
  const size_t before = 1 + PickLength(world);
  const size_t after = 1 + PickLength(world);
  const int sharing = world.OneOf({MAP_SHARED, MAP_SHARED, MAP_PRIVATE});
  const size_t inside =
      std::clamp<off_t>(world.Stat(slot).st_size - offset, 0, static_cast<off_t>(after));
  const std::string_view stored = PickBytes(world, inside / 2);
  const std::string description = format("mmap({}, {}, #{}, {}), mremap({}), store({})", before,
                                         sharing, slot, offset, after, stored.size());
  world.Compare(description, [&](Side& side) {
    void* first = mmap(nullptr, before, PROT_READ | PROT_WRITE, sharing, side.fds[slot], offset);
    if (first == MAP_FAILED) return Returned(-1);
    char* map = static_cast<char*>(mremap(first, before, after, MREMAP_MAYMOVE));
    if (map == MAP_FAILED) return Returned(-1);
    Observation seen{.bytes = std::string(map, inside)};
    stored.copy(map + inside - stored.size(), stored.size());
    seen.text = format("unmapped {} ", munmap(map, after));
    std::string file(inside, '\1');
    seen.text += format("read {}", pread(side.fds[slot], file.data(), inside, offset));
    seen.bytes += file;
    return seen;
  });
}

// Either call may copy less than asked, so each is repeated to the end.
void Copy(World& world) {
  const int from = PickFileSlot(world);
  const int to = PickFileSlot(world);
  const off_t from_offset = PickOffset(world, from);
  const off_t to_offset = PickOffset(world, to);
  const size_t length = 1 + PickLength(world);
  const bool by_sendfile = world.Chance(50);
  const struct stat source = world.Stat(from);
  const struct stat target = world.Stat(to);
  if (source.st_ino == target.st_ino || !S_ISREG(source.st_mode) || !S_ISREG(target.st_mode))
    return;
  const std::string description =
      by_sendfile ? format("sendfile(#{}, #{}, {}, {})", to, from, from_offset, length)
                  : format("copy_file_range(#{}, {}, #{}, {}, {})", from, from_offset, to,
                           to_offset, length);
  world.Compare(description, [&](Side& side) {
    off_t in = from_offset;
    off_t out = to_offset;
    for (size_t left = length; left > 0;) {
      const ssize_t count = by_sendfile
                                ? sendfile(side.fds[to], side.fds[from], &in, left)
                                : copy_file_range(side.fds[from], &in, side.fds[to], &out, left, 0);
      if (count < 0) return Returned(count);
      if (count == 0) break;
      left -= count;
    }
    return Observation{.text = format("up to {} and {}", in, out)};
  });
}

// Through a pipe, and no more than fits in one.
void Splice(World& world) {
  const int from = PickFileSlot(world);
  const int to = PickFileSlot(world);
  const off_t from_offset = PickOffset(world, from);
  const size_t length = 1 + world.Below(8 * kPageBytes);
  const struct stat source = world.Stat(from);
  const struct stat target = world.Stat(to);
  if (source.st_ino == target.st_ino || !S_ISREG(source.st_mode) || !S_ISREG(target.st_mode))
    return;
  world.Compare(format("splice(#{}, {}, #{}, {})", from, from_offset, to, length), [&](Side& side) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) world.Fail("cannot make a pipe");
    off_t in = from_offset;
    ssize_t count = splice(side.fds[from], &in, ends[1], nullptr, length, 0);
    if (count > 0) count = splice(ends[0], nullptr, side.fds[to], nullptr, count, 0);
    Observation seen = Returned(count);
    close(ends[0]);
    close(ends[1]);
    return seen;
  });
}

// A program with a cleared environment writes at the offset that it shares with this one.
void Spawn(World& world) {
  const int slot = PickFileSlot(world);
  const std::string text = std::to_string(world.Below(1'000'000));
  if (!S_ISREG(world.Stat(slot).st_mode)) return;
  world.Compare(format("echo {} > #{}", text, slot), [&](Side& side) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, side.fds[slot], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const char* arguments[] = {"/bin/echo", text.c_str(), nullptr};
    char* variables[] = {nullptr};
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, arguments[0], &actions, nullptr, const_cast<char**>(arguments),
                    variables) != 0 ||
        waitpid(child, &status, 0) != child) {
      world.Fail("cannot run /bin/echo");
    }
    posix_spawn_file_actions_destroy(&actions);
    return Observation{
        .text = format("status {}, offset {}", status, lseek(side.fds[slot], 0, SEEK_CUR))};
  });
}

}  // namespace

std::vector<Operation> TransferOperations() {
  return {{"mmap", "mmap", 15, Map},
          {"mremap", "mmap", 5, Remap},
          {"copying", "copies", 10, Copy},
          {"splice", "copies", 4, Splice},
          {"a program", "programs", 1, Spawn}};
}

}  // namespace evfs::model
