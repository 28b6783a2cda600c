// Which memory a system call names. All of it is under the limits of ScreenSyscall().
#pragma once

#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <sys/socket.h>

#include "evfs/posix/maps/mappings.h"
#include "evfs/posix/uring/ring.h"

namespace evfs::posix {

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

Shape ShapeOf(long number);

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
void VisitAioRequests(const Syscall& call, Visit visit) {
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
void VisitRingEntry(const io_uring_sqe& entry, Visit visit) {
  const auto* const buffer = reinterpret_cast<const void*>(entry.addr);
  const uint8_t code = entry.opcode;
  const auto each = [&](const void* start, size_t bytes) {
    visit(start, bytes,
          code == IORING_OP_READ || code == IORING_OP_READV || code == IORING_OP_RECV ||
              code == IORING_OP_RECVMSG);
  };
  switch (code) {
    case IORING_OP_READ:
    case IORING_OP_WRITE:
    case IORING_OP_RECV:
    case IORING_OP_SEND:
    case IORING_OP_SEND_ZC:
      return each(buffer, entry.len);
    case IORING_OP_READV:
    case IORING_OP_WRITEV:
      return VisitVector(buffer, entry.len, each);
    case IORING_OP_RECVMSG:
    case IORING_OP_SENDMSG:
    case IORING_OP_SENDMSG_ZC:
      for (const msghdr& message : ArrayAt<msghdr>(buffer, 1)) VisitMessage(message, each);
      return;
    default:
      return;
  }
}

// The buffers of requests that outlast the call, each with whether the kernel fills it.
template <typename Visit>
void VisitRequests(const Syscall& call, Visit visit) {
  if (call.number == SYS_io_submit) return VisitAioRequests(call, visit);
  const Ring* const ring = PeekEnteredRing(call);
  if (ring == nullptr) return;
  const uint32_t head = ring->queues.entry_head();
  for (uint32_t position = head + ring->queues.pending(); position-- != head;) {
    const io_uring_sqe* const entry = ring->queues.Entry(position);
    if (entry != nullptr && ((entry->flags & IOSQE_FIXED_FILE) != 0 || !Concerns(entry->fd)))
      VisitRingEntry(*entry, visit);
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

}  // namespace evfs::posix
