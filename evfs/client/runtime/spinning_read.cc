#include "evfs/client/runtime/spinning_read.h"

#include <linux/fs.h>
#include <sys/uio.h>

#include <cstring>

namespace evfs::client {

Status SpinningRead::Open() {
  layout_ = {};
  TRY_ASSIGN(KernelFd ring, OpenKernel(SYS_io_uring_setup, 1, &layout_));
  // Both queues of so small a ring fit one page.
  constexpr int kProtection = PROT_READ | PROT_WRITE;
  TRY_ASSIGN(rings_, Pages::Map(ring.get(), IORING_OFF_SQ_RING, kPageBytes, kProtection));
  TRY_ASSIGN(entry_, Pages::Map(ring.get(), IORING_OFF_SQES, kPageBytes, kProtection));
  TRY_ASSIGN(bounce_, Pages::Allocate(kMaxBytes));
  const iovec bounce = {bounce_.get(), kMaxBytes};
  TRY(TryKernel(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS, &bounce, 1));
  TRY_ASSIGN(fd_, OwnFd::Keep(std::move(ring)));
  free_ = true;
  return {};
}

void SpinningRead::Close() {
  free_ = false;
  fd_.Close();
}

bool SpinningRead::Read(int fd, uint64_t offset_bytes, std::span<std::byte> buffer) {
  if (buffer.size() > kMaxBytes || !free_.exchange(false)) return false;
  io_uring_sqe& entry = *entry_.get<io_uring_sqe>() = {};
  entry.opcode = IORING_OP_READ_FIXED;
  entry.fd = fd;
  entry.off = offset_bytes;
  entry.addr = AsWord(bounce_.get());
  entry.len = buffer.size();
  // Or else the kernel might start a thread in the program.
  entry.rw_flags = RWF_NOWAIT;
  ++At(layout_.sq_off.tail);
  if (Kernel(SYS_io_uring_enter, fd_.get(), 1, 0, 0, nullptr, 0) != 1) return false;

  const uint32_t head = At(layout_.cq_off.head);
  const auto done = [&] { return At(layout_.cq_off.tail) != head; };
  const int64_t start_ns = MonotonicNs();
  backoff_.YieldUntil(done, start_ns + limit_.ns());
  while (!done()) {
    const long waited =
        Kernel(SYS_io_uring_enter, fd_.get(), 0, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
    if (waited < 0 && waited != -EINTR) return false;
  }
  limit_.Note(MonotonicNs() - start_ns);
  const int result = (&At<io_uring_cqe>(layout_.cq_off.cqes))[head % layout_.cq_entries].res;
  ++At(layout_.cq_off.head);
  const bool whole = result == std::ssize(buffer);
  if (whole) std::memcpy(buffer.data(), bounce_.get(), buffer.size());
  free_ = true;
  return whole;
}

}  // namespace evfs::client
