#include "evfs/posix/uring/queues.h"

#include <algorithm>
#include <bit>

namespace evfs::posix {
namespace {

// Its last field, which has had several names.
template <typename T, typename Offsets>
T* UserAddress(const Offsets& offsets) {
  return std::bit_cast<std::array<T*, sizeof(Offsets) / sizeof(T*)>>(offsets).back();
}

}  // namespace

Status Queues::Map(int fd, const io_uring_params& layout) {
  layout_ = layout;
  if ((layout.flags & kSetupNoMmap) != 0) {
    rings_ = UserAddress<std::byte>(layout.cq_off);
    entries_ = UserAddress<io_uring_sqe>(layout.sq_off);
    return {};
  }
  constexpr int kProtection = PROT_READ | PROT_WRITE;
  const size_t ring_bytes = std::max(layout.sq_off.array + layout.sq_entries * sizeof(uint32_t),
                                     layout.cq_off.cqes + layout.cq_entries * sizeof(io_uring_cqe));
  TRY_ASSIGN(ring_pages_, client::Pages::Map(fd, IORING_OFF_SQ_RING, ring_bytes, kProtection));
  TRY_ASSIGN(entry_pages_,
             client::Pages::Map(fd, IORING_OFF_SQES,
                                sizeof(io_uring_sqe) * layout.sq_entries << wide(), kProtection));
  rings_ = ring_pages_.get();
  entries_ = entry_pages_.get<io_uring_sqe>();
  return {};
}

}  // namespace evfs::posix
