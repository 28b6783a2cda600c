#include "evfs/posix/maps/kernel_buffers.h"

#include "evfs/client/data/file_io.h"
#include "evfs/client/data/pins.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/maps/named_buffers.h"
#include "evfs/posix/maps/paging.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {
namespace {

using client::SignalMask;

// pselect6() and io_pgetevents() take the mask's address in this.
struct MaskArgument {
  const SignalMask* mask;
  size_t bytes;
};

// If it would block SIGBUS in a handler that interrupts the call.
const SignalMask* FindBlockingMask(const Syscall& call) {
  const int index = ShapeOf(call.number).mask;
  const auto* mask = index >= 0 ? call.Arg<const SignalMask*>(index) : nullptr;
  if (index == 5 && mask != nullptr) {
    const std::span given = ArrayAt<MaskArgument>(mask, 1);
    mask = !given.empty() && given[0].bytes == sizeof(SignalMask) ? given[0].mask : nullptr;
  }
  return mask != nullptr && Readable(mask, sizeof(*mask)) && (*mask & kBusMask) != 0 ? mask
                                                                                     : nullptr;
}

template <typename Visit>
void ForEachPaged(const void* buffer, size_t bytes, Visit visit) {
  const auto start = reinterpret_cast<uintptr_t>(buffer);
  if (bytes == 0) return;
  (void)mappings.ForEachIn(RoundDown(start, kPageBytes), PagesEnd(start, bytes),
                           [&](const Mapping& part) {
                             if (part.paged) visit(part);
                             return Status();
                           });
}

// The device fills these after the call has returned, and behind the back of the page tables.
void KeepForRequests(const Syscall& call) {
  VisitRequests(call, [](const void* buffer, size_t bytes, bool filled) {
    ForEachPaged(buffer, filled ? bytes : 0, [](Mapping part) {
      if (part.stores == Stores::kPrivate || part.stores == Stores::kNone) return;
      part.paged = false;
      part.stores = Stores::kHashed;
      (void)Prepare(part);
    });
  });
}

long RunPinned(Syscall& call, long (*run)(Syscall&)) {
  const Shape shape = ShapeOf(call.number);
  shm::Pin* own_pins = nullptr;
  Process& process = *Process::current();
  shm::Pin*& pins =
      shape.kind == Shape::kStrings && process.parent != nullptr ? process.exec_pins : own_pins;
  ForEachBuffer(call, [&](const void* buffer, size_t bytes) {
    ForEachPaged(buffer, bytes, [&](const Mapping& part) {
      pins = client::TakePin(*part.file, part.offset_bytes, part.bytes(), pins);
      if (Kernel(SYS_madvise, part.start, part.bytes(), MADV_POPULATE_READ) == -EFAULT) {
        (void)Populate(part.start, part.end);
      }
    });
  });
  if (shape.kind == Shape::kRequests) KeepForRequests(call);
  const long result = run(call);
  if (shape.flow == Shape::kReceives && result > 0) {
    // A direct read may have gone on after the engine had looked at the page tables.
    ForEachBuffer(call, [](const void* buffer, size_t bytes) {
      ForEachPaged(buffer, bytes, [](const Mapping& part) {
        if (part.stores != Stores::kWatched) return;
        Kernel(SYS_madvise, part.start, part.bytes(), MADV_POPULATE_WRITE);
      });
    });
  }
  client::ReleasePins(std::exchange(pins, nullptr));
  return result;
}

enum class Pieces : uint8_t { kWhole, kFirstOnly, kAll };

Pieces PiecesOf(const Syscall& call, Shape::Flow flow) {
  struct stat about = {};
  int type = SOCK_STREAM;
  socklen_t bytes = sizeof(type);
  Kernel(SYS_fstat, call.args[0], &about);
  Kernel(SYS_getsockopt, call.args[0], SOL_SOCKET, SO_TYPE, &type, &bytes);
  const int flags = call.number == SYS_recvfrom || call.number == SYS_sendto ? call.Arg<int>(3) : 0;
  if (type != SOCK_STREAM || (flags & (MSG_PEEK | MSG_OOB)) != 0) return Pieces::kWhole;
  const bool may_wait =
      !S_ISREG(about.st_mode) && !S_ISBLK(about.st_mode) && !S_ISCHR(about.st_mode);
  return flow == Shape::kReceives && may_wait && (flags & MSG_WAITALL) == 0 ? Pieces::kFirstOnly
                                                                            : Pieces::kAll;
}

// So that a buffer of any size takes little of the cache.
long RunInPieces(Syscall& call, long (*run)(Syscall&)) {
  constexpr long kPieceBytes = 2 * kMiB;
  const Shape shape = ShapeOf(call.number);
  const bool large =
      shape.kind == Shape::kArray && shape.flow != Shape::kOther && call.args[2] > kPieceBytes;
  const Pieces pieces = large ? PiecesOf(call, shape.flow) : Pieces::kWhole;
  if (pieces == Pieces::kWhole) return RunPinned(call, run);
  const long total = std::min<long>(call.args[2], client::kMaxIoBytes);
  for (long done = 0;;) {
    call.args[2] = std::min(total - done, kPieceBytes);
    const long moved = RunPinned(call, run);
    if (moved < 0) return done != 0 ? done : moved;
    done += moved;
    if (moved < kPieceBytes || done == total || pieces == Pieces::kFirstOnly) return done;
    call.args[1] += moved;
    if (call.number == SYS_pread64 || call.number == SYS_pwrite64) call.args[3] += moved;
  }
}

}  // namespace

bool MayTakeBuffers(long number) { return ShapeOf(number).kind != Shape::kNoBuffers; }

bool NeedsPages(const Syscall& call) {
  const Shape shape = ShapeOf(call.number);
  // The library copies the data of a mount's file itself.
  if (shape.kind == Shape::kNoBuffers ||
      (shape.flow != Shape::kOther && Concerns(call.Arg<int>(0)))) {
    return false;
  }
  bool found = FindBlockingMask(call) != nullptr;
  ForEachBuffer(call, [&](const void* buffer, size_t bytes) {
    found = found || mappings.AnyPaged(buffer, bytes);
  });
  return found;
}

long RunWithPages(Syscall& call, long (*run)(Syscall&)) {
  const std::array<long, 6> args = call.args;
  SignalMask mask = 0;
  const MaskArgument argument{&mask, sizeof(mask)};
  if (const SignalMask* const given = FindBlockingMask(call)) {
    const int index = ShapeOf(call.number).mask;
    mask = *given & ~kBusMask;
    call.args[index] = index == 5 ? AsWord(&argument) : AsWord(&mask);
  }
  const long result = RunInPieces(call, run);
  call.args = args;
  return result;
}

}  // namespace evfs::posix
