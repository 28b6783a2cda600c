// Batches of asynchronous requests. A batch only reads or only writes, and its blocks lie apart, so
// the order in which they finish does not show.
#include <aio.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "evfs/base/page_buffer.h"
#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

constexpr size_t kMaxRequests = 8;

struct Batch {
  explicit Batch(World& world)
      : slot(PickFileSlot(world)),
        writes(world.Chance(50)),
        count(1 + world.Below(kMaxRequests)),
        block_bytes(world.OneOf<size_t>({kPageBytes, 3 * kPageBytes, 64 * kKiB})),
        stride_bytes(block_bytes + world.Below(2) * kPageBytes),
        start(RoundDown(PickOffset(world, slot), kPageBytes)),
        content(PickBytes(world, count * block_bytes)) {}

  off_t OffsetOf(size_t index) const { return start + index * stride_bytes; }
  std::byte* BlockOf(size_t index) const { return buffer.data() + index * block_bytes; }

  void Fill() const { content.copy(reinterpret_cast<char*>(buffer.data()), content.size()); }
  // `result` is a byte count or a negated errno.
  void Note(size_t index, int64_t result, Observation& seen) const {
    seen.text += format("{} ", result);
    if (result > 0) seen.bytes.append(reinterpret_cast<const char*>(BlockOf(index)), result);
  }

  std::string Show() const {
    return format("#{}, {} {} of {} bytes, {} apart from {}", slot, count,
                  writes ? "writes" : "reads", block_bytes, stride_bytes, start);
  }

  const int slot;
  const bool writes;
  const size_t count;
  const size_t block_bytes;
  const size_t stride_bytes;
  const off_t start;
  const std::string_view content;
  const PageBuffer buffer{count * block_bytes};
};

// Destroying a context takes the kernel many milliseconds, so each thread keeps one.
aio_context_t OwnContext(const World& world) {
  thread_local aio_context_t context = 0;
  thread_local pid_t owner = 0;
  if (std::exchange(owner, getpid()) == getpid()) return context;
  context = 0;
  if (syscall(SYS_io_setup, kMaxRequests, &context) != 0) world.Fail("io_setup failed");
  return context;
}

Observation SubmitAndWait(aio_context_t context, const Batch& batch, int fd) {
  std::array<iocb, kMaxRequests> requests{};
  std::array<iocb*, kMaxRequests> list{};
  for (size_t index = 0; index < batch.count; ++index) {
    iocb& request = *(list[index] = &requests[index]);
    request.aio_data = index;
    request.aio_lio_opcode = batch.writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD;
    request.aio_fildes = fd;
    request.aio_buf = reinterpret_cast<uint64_t>(batch.BlockOf(index));
    request.aio_nbytes = batch.block_bytes;
    request.aio_offset = batch.OffsetOf(index);
  }
  const long taken = syscall(SYS_io_submit, context, batch.count, list.data());
  if (taken < 0) return Returned(taken);
  std::vector<io_event> events(taken);
  // The kernel gives fewer if anything interrupts the wait.
  for (long left = taken; left != 0;) {
    const long got = TEMP_FAILURE_RETRY(
        syscall(SYS_io_getevents, context, left, left, &events[taken - left], nullptr));
    if (got <= 0) return Returned(got);
    left -= got;
  }
  Observation seen = Returned(taken);
  std::ranges::sort(events, {}, &io_event::data);
  seen.text += ": ";
  for (const io_event& event : events) batch.Note(event.data, event.res, seen);
  return seen;
}

void LinuxAio(World& world) {
  const Batch batch(world);
  const int flags = fcntl(world.reference().fds[batch.slot], F_GETFL);
  const bool direct = world.Chance(60) && (flags & O_APPEND) == 0;
  if (!S_ISREG(world.Stat(batch.slot).st_mode)) return;
  world.Compare(format("io_submit({}), direct {}", batch.Show(), direct), [&](Side& side) {
    const int fd = side.fds[batch.slot];
    if (direct && fcntl(fd, F_SETFL, flags | O_DIRECT) != 0) return Returned(-1);
    batch.Fill();
    Observation seen = SubmitAndWait(OwnContext(world), batch, fd);
    fcntl(fd, F_SETFL, flags);
    return seen;
  });
}

void PosixAio(World& world) {
  const Batch batch(world);
  // A forked child would wait for the threads that glibc started in its parent.
  if (world.depth != 0 || !S_ISREG(world.Stat(batch.slot).st_mode)) return;
  world.Compare(format("lio_listio({})", batch.Show()), [&](Side& side) {
    std::array<aiocb, kMaxRequests> requests{};
    std::array<aiocb*, kMaxRequests> list{};
    for (size_t index = 0; index < batch.count; ++index) {
      aiocb& request = *(list[index] = &requests[index]);
      request.aio_lio_opcode = batch.writes ? LIO_WRITE : LIO_READ;
      request.aio_fildes = side.fds[batch.slot];
      request.aio_buf = batch.BlockOf(index);
      request.aio_nbytes = batch.block_bytes;
      request.aio_offset = batch.OffsetOf(index);
    }
    batch.Fill();
    Observation seen = Returned(lio_listio(LIO_WAIT, list.data(), batch.count, nullptr));
    seen.text += ": ";
    for (size_t index = 0; index < batch.count; ++index) {
      const int error = aio_error(list[index]);
      batch.Note(index, error != 0 ? -error : aio_return(list[index]), seen);
    }
    return seen;
  });
}

}  // namespace

std::vector<Operation> AsyncOperations() {
  return {{"io_submit", "aio", 6, LinuxAio}, {"lio_listio", "aio", 3, PosixAio}};
}

}  // namespace evfs::model
