#include "evfs/posix/uring/side_ring.h"

#include <algorithm>

namespace evfs::posix {

io_uring_sqe MessageTo(int target, uint64_t user_data, int32_t result, uint32_t flags) {
  constexpr uint32_t kPassFlags = 2;
  io_uring_sqe entry = {
      .opcode = IORING_OP_MSG_RING, .flags = IOSQE_CQE_SKIP_SUCCESS, .fd = target};
  entry.off = user_data;
  entry.len = result;
  entry.msg_ring_flags = flags != 0 ? kPassFlags : 0;
  entry.file_index = flags;
  return entry;
}

io_uring_sqe FileTo(int target, uint32_t slot, uint32_t file_index) {
  io_uring_sqe entry = MessageTo(target, 0, 0);
  entry.addr = IORING_MSG_SEND_FD;
  entry.addr3 = slot;
  entry.msg_ring_flags = IORING_MSG_RING_CQE_SKIP;
  entry.file_index = file_index;
  return entry;
}

Status SideRing::Open() {
  io_uring_params layout = {.flags = IORING_SETUP_SUBMIT_ALL};
  TRY_ASSIGN(KernelFd ring, OpenKernel(SYS_io_uring_setup, kEntries, &layout));
  TRY(queues_.Map(ring.get(), layout));
  for (uint32_t slot = 0; slot < kEntries; ++slot) queues_.Index(slot) = slot;
  const io_uring_rsrc_register slots = {.nr = kSlots, .flags = IORING_RSRC_REGISTER_SPARSE};
  TRY(TryKernel(SYS_io_uring_register, ring.get(), IORING_REGISTER_FILES2, &slots, sizeof(slots)));
  TRY_ASSIGN(fd_, client::OwnFd::Keep(std::move(ring)));
  return {};
}

void SideRing::MakeRoom(uint32_t entries) {
  if (queues_.pending() + entries > kEntries) Send();
}

void SideRing::Add(const io_uring_sqe& entry) {
  MakeRoom(1);
  const uint32_t tail = queues_.entry_tail();
  *queues_.Entry(tail) = entry;
  queues_.entry_tail().store(tail + 1, std::memory_order_release);
}

void SideRing::Send() {
  while (queues_.pending() != 0) {
    const long sent = Kernel(SYS_io_uring_enter, fd(), queues_.pending(), 0, 0, nullptr, 0);
    // The kernel is short of memory.
    if (sent < 0 && sent != -EAGAIN && sent != -ENOMEM) return;
  }
}

std::optional<SideRing::Completion> SideRing::TakeCompletion() {
  if (!has_completions() && (queues_.flags() & IORING_SQ_CQ_OVERFLOW) != 0) (void)Wait(0);
  if (!has_completions()) return std::nullopt;
  const uint32_t head = queues_.completion_head();
  const io_uring_cqe& first = queues_.Completion(head);
  const Completion copy = {first.user_data, first.res, first.flags};
  queues_.completion_head().store(head + 1, std::memory_order_release);
  return copy;
}

Status SideRing::Wait(int64_t timeout_ns) const {
  const timespec timeout = ToTimespec(timeout_ns);
  const io_uring_getevents_arg limit = {.ts = static_cast<uint64_t>(AsWord(&timeout))};
  const long waited = Kernel(SYS_io_uring_enter, fd(), 0, 1,
                             IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof(limit));
  return Status(waited == -EINTR ? EINTR : 0);
}

long SideRing::SetSlot(uint32_t slot, int descriptor) const {
  const io_uring_rsrc_update update = {.offset = slot,
                                       .data = static_cast<uint64_t>(AsWord(&descriptor))};
  return Kernel(SYS_io_uring_register, fd(), IORING_REGISTER_FILES_UPDATE, &update, 1);
}

long SideRing::Install(int descriptor, int target, uint32_t file_index) {
  if (const long set = SetSlot(0, descriptor); set < 0) return set;
  io_uring_sqe entry = FileTo(target, 0, file_index);
  entry.flags = 0;
  entry.user_data = 1;
  uint32_t position = queues_.completion_tail();
  Add(entry);
  Send();
  // Other completions stay for whoever takes them.
  for (;; ++position) {
    while (position == queues_.completion_tail()) {
      Kernel(SYS_io_uring_enter, fd(), 0, queues_.ready() + 1, IORING_ENTER_GETEVENTS, nullptr, 0);
      if ((queues_.flags() & IORING_SQ_CQ_OVERFLOW) != 0) return -EOVERFLOW;
    }
    if (queues_.Completion(position).user_data == 1) break;
  }
  SetSlot(0, -1);
  return queues_.Completion(position).res;
}

uint32_t SideRing::TakeSlot() {
  const auto found = std::ranges::find(slot_taken_, false);
  if (found == slot_taken_.end()) return 0;
  *found = true;
  return found - slot_taken_.begin();
}

void SideRing::FreeSlot(uint32_t slot) {
  SetSlot(slot, -1);
  slot_taken_[slot] = false;
}

}  // namespace evfs::posix
