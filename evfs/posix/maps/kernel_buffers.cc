#include "evfs/posix/maps/kernel_buffers.h"

#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "evfs/client/data/file_io.h"
#include "evfs/client/data/pins.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/maps/paging.h"

namespace evfs::posix {
namespace {

using client::SignalMask;

// Any argument is taken for the address of a path or a structure. These say what else a call has.
struct Shape {
  enum Kind : uint8_t {
    kPlain,
    kNoBuffers,
    kArray,
    kVector,
    kMessage,
    kMessages,
    kStrings,
    kFutexes,
    kRequests
  };
  enum Flow : uint8_t { kOther, kReceives, kSends };

  Kind kind = kPlain;
  // The argument that has the address, and that with the count.
  uint8_t address = 0;
  uint8_t count = 0;
  uint8_t element_bytes = 1;
  // Of data through the descriptor in the first argument.
  Flow flow = kOther;
  // The argument that has a signal mask for the length of the call, or -1.
  int8_t mask = -1;
  // Those after this many name no memory. Their registers may hold any old address.
  uint8_t arguments = 6;
};

constexpr auto kShapes = [] {
  std::array<Shape, 512> shapes;
  // GCC 12 emits zeroes for the elements of such a table that are never assigned.
  shapes.fill(Shape());
  const auto set = [&](Shape shape, std::initializer_list<int> numbers) {
    for (const int number : numbers) shapes[number] = shape;
  };
  // They name addresses, do not return as others do, or are common and name nothing.
  set({Shape::kNoBuffers}, {SYS_mmap,
                            SYS_munmap,
                            SYS_mprotect,
                            SYS_pkey_mprotect,
                            SYS_mremap,
                            SYS_msync,
                            SYS_madvise,
                            SYS_mlock,
                            SYS_mlock2,
                            SYS_munlock,
                            SYS_mlockall,
                            SYS_munlockall,
                            SYS_remap_file_pages,
                            SYS_brk,
                            SYS_arch_prctl,
                            SYS_set_tid_address,
                            SYS_set_robust_list,
                            SYS_rseq,
                            SYS_clone,
                            SYS_clone3,
                            SYS_fork,
                            SYS_vfork,
                            SYS_exit,
                            SYS_exit_group,
                            SYS_rt_sigreturn,
                            SYS_sched_yield,
                            SYS_getpid,
                            SYS_gettid,
                            SYS_getppid,
                            SYS_getuid,
                            SYS_geteuid,
                            SYS_getgid,
                            SYS_getegid,
                            SYS_kill,
                            SYS_tgkill,
                            SYS_close,
                            SYS_lseek,
                            SYS_fsync,
                            SYS_fdatasync,
                            SYS_ftruncate,
                            SYS_flock,
                            SYS_pause});
  set({Shape::kArray, 1, 2, 1, Shape::kReceives}, {SYS_read, SYS_pread64, SYS_recvfrom});
  set({Shape::kArray, 1, 2, 1, Shape::kSends}, {SYS_write, SYS_pwrite64, SYS_sendto});
  set({Shape::kArray, 0, 1}, {SYS_getrandom, SYS_getcwd, SYS_init_module});
  set({Shape::kArray, 1, 2},
      {SYS_getdents, SYS_getdents64, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_msgsnd,
       SYS_msgrcv, SYS_mq_timedsend, SYS_mq_timedreceive, SYS_syslog});
  set({Shape::kArray, 2, 3}, {SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_setxattr,
                              SYS_lsetxattr, SYS_fsetxattr, SYS_add_key});
  set({Shape::kArray, 3, 4}, {SYS_setsockopt});
  set({Shape::kArray, 0, 1, sizeof(pollfd)}, {SYS_poll, SYS_ppoll});
  set({Shape::kArray, 1, 2, sizeof(epoll_event)},
      {SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2});
  set({Shape::kArray, 3, 2, sizeof(io_event)}, {SYS_io_getevents, SYS_io_pgetevents});
  set({Shape::kVector, 1, 2, sizeof(iovec), Shape::kReceives},
      {SYS_readv, SYS_preadv, SYS_preadv2});
  set({Shape::kVector, 1, 2, sizeof(iovec), Shape::kSends},
      {SYS_writev, SYS_pwritev, SYS_pwritev2});
  set({Shape::kVector, 1, 2, sizeof(iovec)},
      {SYS_vmsplice, SYS_process_vm_readv, SYS_process_vm_writev});
  set({Shape::kMessage, 1}, {SYS_sendmsg, SYS_recvmsg});
  set({Shape::kMessages, 1, 2, sizeof(mmsghdr)}, {SYS_sendmmsg, SYS_recvmmsg});
  set({Shape::kStrings, 1}, {SYS_execve});
  set({Shape::kStrings, 2}, {SYS_execveat});
  set({Shape::kFutexes, 0, 1, sizeof(futex_waitv)}, {SYS_futex_waitv});
  set({Shape::kRequests, 2, 1, sizeof(iocb*)}, {SYS_io_submit});
  const auto limit = [&](uint8_t arguments, std::initializer_list<int> numbers) {
    for (const int number : numbers) shapes[number].arguments = arguments;
  };
  limit(1, {SYS_poll, SYS_open, SYS_access, SYS_unlink, SYS_mkdir, SYS_getrandom});
  limit(2, {SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv,
            SYS_pwritev, SYS_sendmsg, SYS_recvmsg, SYS_epoll_wait, SYS_openat, SYS_stat, SYS_fstat,
            SYS_rename, SYS_nanosleep, SYS_clock_gettime, SYS_getrusage, SYS_getdents64});
  limit(3, {SYS_fcntl, SYS_ioctl, SYS_newfstatat, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_accept,
            SYS_accept4});
  limit(4, {SYS_epoll_ctl, SYS_clock_nanosleep, SYS_wait4});
  shapes[SYS_rt_sigsuspend].mask = 0;
  shapes[SYS_ppoll].mask = 3;
  shapes[SYS_epoll_pwait].mask = shapes[SYS_epoll_pwait2].mask = 4;
  shapes[SYS_pselect6].mask = shapes[SYS_io_pgetevents].mask = 5;
  return shapes;
}();

Shape ShapeOf(long number) {
  return static_cast<size_t>(number) < kShapes.size() ? kShapes[number] : Shape();
}

// Empty if the kernel will refuse it.
template <typename T>
std::span<const T> ArrayAt(const void* start, size_t count) {
  if (count > IOV_MAX || !Readable(start, count * sizeof(T))) return {};
  return {static_cast<const T*>(start), count};
}

template <typename Visit>
void VisitVector(const void* start, size_t count, Visit visit) {
  for (const iovec& piece : ArrayAt<iovec>(start, count)) visit(piece.iov_base, piece.iov_len);
}

template <typename Visit>
void VisitMessage(const msghdr& message, Visit visit) {
  visit(message.msg_name, message.msg_namelen);
  visit(message.msg_control, message.msg_controllen);
  visit(message.msg_iov, message.msg_iovlen * sizeof(iovec));
  VisitVector(message.msg_iov, message.msg_iovlen, visit);
}

template <typename Visit>
void VisitRequests(const Syscall& call, Visit visit) {
  const size_t count = std::min<size_t>(call.Arg<size_t>(1), IOV_MAX);
  for (const iocb* request : ArrayAt<const iocb*>(call.Arg<void*>(2), count)) {
    if (!Readable(request, sizeof(*request)) || Concerns(static_cast<int>(request->aio_fildes))) {
      continue;
    }
    const auto* const buffer = reinterpret_cast<const void*>(request->aio_buf);
    const uint16_t command = request->aio_lio_opcode;
    const auto each = [&](const void* start, size_t bytes) {
      visit(start, bytes, command == IOCB_CMD_PREAD || command == IOCB_CMD_PREADV);
    };
    visit(request, sizeof(*request), false);
    command == IOCB_CMD_PREADV || command == IOCB_CMD_PWRITEV
        ? VisitVector(buffer, request->aio_nbytes, each)
        : each(buffer, request->aio_nbytes);
  }
}

template <typename Visit>
void ForEachBuffer(const Syscall& call, Visit visit) {
  const Shape shape = ShapeOf(call.number);
  const void* const start = call.Arg<const void*>(shape.address);
  const size_t count = std::min<size_t>(call.Arg<size_t>(shape.count), INT32_MAX);
  for (size_t index = 0; index < shape.arguments; ++index) {
    const bool counted = shape.address != shape.count && index == shape.address &&
                         shape.kind != Shape::kMessage && shape.kind != Shape::kStrings;
    const void* const argument = call.Arg<const void*>(index);
    // No mapping is this low, and most arguments are small numbers.
    if (AsWord(argument) <= UINT16_MAX) continue;
    // A thread's stack often ends just below a mapping, and what is on it does not reach across.
    if (counted || mappings.AnyPaged(argument, 1)) {
      visit(argument, counted ? count * shape.element_bytes : PATH_MAX);
    }
  }
  if (shape.kind == Shape::kVector) VisitVector(start, count, visit);
  for (const msghdr& message : ArrayAt<msghdr>(start, shape.kind == Shape::kMessage ? 1 : 0)) {
    VisitMessage(message, visit);
  }
  if (shape.kind == Shape::kMessages) {
    for (const mmsghdr& each : ArrayAt<mmsghdr>(start, std::min<size_t>(count, IOV_MAX))) {
      VisitMessage(each.msg_hdr, visit);
    }
  }
  for (const futex_waitv& wait :
       ArrayAt<futex_waitv>(start, shape.kind == Shape::kFutexes ? count : 0)) {
    visit(reinterpret_cast<const void*>(wait.uaddr), sizeof(uint32_t));
  }
  if (shape.kind == Shape::kRequests) {
    VisitRequests(call, [&](const void* buffer, size_t bytes, bool) { visit(buffer, bytes); });
  }
  for (int list = 0; shape.kind == Shape::kStrings && list < 2; ++list) {
    // MAX_ARG_STRLEN.
    constexpr size_t kMaxStringBytes = 32 * kPageBytes;
    for (auto* text = call.Arg<char**>(shape.address + list); Readable(text) && *text != nullptr;
         ++text) {
      visit(*text, kMaxStringBytes);
    }
  }
}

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
  shm::Pin* pins = nullptr;
  ForEachBuffer(call, [&](const void* buffer, size_t bytes) {
    ForEachPaged(buffer, bytes, [&](const Mapping& part) {
      // After an exec in a vfork child, nobody would release them.
      if (shape.kind != Shape::kStrings) {
        pins = client::TakePin(*part.file, part.offset_bytes, part.bytes(), pins);
      }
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
  client::ReleasePins(pins);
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
