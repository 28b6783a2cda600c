// Calls on descriptors and locks, and steps made from other threads and processes.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

constexpr int kMaxDepth = 2;

void Close(World& world) {
  const int slot = PickSlot(world);
  world.Compare(format("close(#{})", slot),
                [&](Side& side) { return Returned(close(std::exchange(side.fds[slot], -1))); });
}

void Dup(World& world) {
  const int from = PickSlot(world);
  const int to = PickSlot(world);
  const bool by_fcntl = world.Chance(50);
  world.Compare(format("#{} = {}(#{})", to, by_fcntl ? "F_DUPFD_CLOEXEC" : "dup", from),
                [&](Side& side) {
                  const int fd = side.fds[from];
                  return side.Keep(to, by_fcntl ? fcntl(fd, F_DUPFD_CLOEXEC, 100) : dup(fd));
                });
}

void DupOver(World& world) {
  const int from = PickSlot(world);
  const int to = PickSlot(world);
  const bool with_flags = world.Chance(50);
  world.Compare(format("dup{}(#{}, #{})", with_flags ? 3 : 2, from, to), [&](Side& side) {
    const int fd = side.fds[from];
    return Succeeded(with_flags ? dup3(fd, side.fds[to], O_CLOEXEC) : dup2(fd, side.fds[to]));
  });
}

void Flags(World& world) {
  const int slot = PickSlot(world);
  if (world.Chance(40)) {
    const int flags = world.OneOf({0, 0, O_APPEND, O_NONBLOCK});
    world.Compare(format("fcntl(#{}, F_SETFL, {:#o})", slot, flags),
                  [&](Side& side) { return Returned(fcntl(side.fds[slot], F_SETFL, flags)); });
  }
  world.Compare(format("fcntl(#{}, F_GETFL and F_GETFD)", slot), [&](Side& side) {
    const int flags = fcntl(side.fds[slot], F_GETFL);
    if (flags < 0) return Returned(flags);
    const int shown = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_PATH;
    return Observation{.text = format("{:#o} {}", flags & shown, fcntl(side.fds[slot], F_GETFD))};
  });
}

void LockRangeWith(World& world, int set_command, int get_command) {
  const int slot = PickFileSlot(world);
  struct flock range = {};
  range.l_type = world.OneOf<short>({F_RDLCK, F_WRLCK, F_WRLCK, F_UNLCK});
  range.l_whence = world.OneOf<short>({SEEK_SET, SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END});
  range.l_start = static_cast<off_t>(world.Below(12)) - 1;
  range.l_len = static_cast<off_t>(world.Below(8)) - 2;
  const int command = range.l_type != F_UNLCK && world.Chance(35) ? get_command : set_command;
  // Picking a path opens and closes the reference's directories, which would drop their locks.
  if (S_ISDIR(world.Stat(slot).st_mode)) return;
  world.Compare(format("fcntl(#{}, {}, type {}, whence {}, start {}, length {})", slot, command,
                       range.l_type, range.l_whence, range.l_start, range.l_len),
                [&](Side& side) {
                  struct flock answer = range;
                  if (fcntl(side.fds[slot], command, &answer) != 0) return Returned(-1);
                  // Of several locks in the way, any may be named.
                  return Observation{
                      .text = command == get_command && answer.l_type != F_UNLCK ? "held" : "ok"};
                });
}

void ProcessLock(World& world) { LockRangeWith(world, F_SETLK, F_GETLK); }

// This kind and the next last as long as any copy of the descriptor, and another World's fork would
// make copies at any moment.
void DescriptionLock(World& world) {
  if (world.alone()) LockRangeWith(world, F_OFD_SETLK, F_OFD_GETLK);
}

void WholeFileLock(World& world) {
  if (!world.alone()) return;
  const int slot = PickFileSlot(world);
  const int operation = LOCK_NB | world.OneOf({LOCK_SH, LOCK_EX, LOCK_UN});
  world.Compare(format("flock(#{}, {})", slot, operation),
                [&](Side& side) { return Returned(flock(side.fds[slot], operation)); });
}

void InThread(World& world) {
  if (world.depth == kMaxDepth) return;
  world.Note("in a new thread:");
  ++world.depth;
  std::thread([&world] { world.Run(1 + static_cast<int>(world.Below(20))); }).join();
  --world.depth;
}

// The child shares offsets and files with its parent, and meets the parent's locks.
void InChild(World& world) {
  if (world.depth == kMaxDepth) return;
  const int steps = 1 + static_cast<int>(world.Below(30));
  world.Note(format("in a forked child, {} steps:", steps));
  const pid_t child = fork();
  if (child == 0) {
    ++world.depth;
    for (int i = 0; i < 4; ++i) ProcessLock(world);
    world.Run(steps);
    _exit(0);
  }
  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) != child) world.Fail("cannot run a child");
  if (WIFSIGNALED(status)) world.Fail(format("the child got signal {}", WTERMSIG(status)));
  if (status != 0) _exit(1);
}

}  // namespace

std::vector<Operation> DescriptorOperations() {
  return {
      {"close", "core", 4, Close},
      {"dup", "core", 3, Dup},
      {"dup2", "core", 2, DupOver},
      {"fcntl flags", "core", 4, Flags},
      {"fcntl locks", "core", 10, ProcessLock},
      {"a thread", "core", 1, InThread},
      {"a child", "core", 2, InChild},
      {"OFD locks", "locks", 8, DescriptionLock},
      {"flock", "locks", 6, WholeFileLock},
  };
}

}  // namespace evfs::model
