#include "evfs/client/runtime/sleeping_read.h"

#include "evfs/base/clock.h"
#include "evfs/shm/guarded.h"

namespace evfs::client {
namespace {

constexpr size_t kMinBytes = 256 * kKiB;

bool ReadPlain(int fd, uint64_t offset_bytes, std::span<std::byte> buffer) {
  return Kernel(SYS_pread64, fd, buffer.data(), buffer.size(), offset_bytes) == std::ssize(buffer);
}

}  // namespace

bool SleepingRead::ReadAndCopy(int fd, uint64_t offset_bytes, std::span<std::byte> buffer) {
  if (room_.get() == nullptr) {
    Result<Pages> room = Pages::Allocate(2 * kHugePageBytes);
    if (!room.ok()) return false;
    room_ = std::move(*room);
    // A page that a child shared would be split at the next read.
    for (const int advice : {MADV_HUGEPAGE, MADV_WIPEONFORK, MADV_DONTDUMP}) {
      Kernel(SYS_madvise, room_.get(), room_.bytes(), advice);
    }
  }
  auto* const page = reinterpret_cast<std::byte*>(RoundUp(AsWord(room_.get()), kHugePageBytes));
  return ReadPlain(fd, offset_bytes, {page, buffer.size()}) &&
         shm::GuardedCopy(buffer.data(), page, buffer.size());
}

bool SleepingRead::Read(int fd, uint64_t offset_bytes, std::span<std::byte> buffer) {
  if (buffer.size() < kMinBytes || buffer.size() > kHugePageBytes || taken_.exchange(true)) {
    return ReadPlain(fd, offset_bytes, buffer);
  }
  const bool copies = way_.TakeSecond();
  const int64_t start_ns = MonotonicNs();
  const bool whole =
      copies ? ReadAndCopy(fd, offset_bytes, buffer) : ReadPlain(fd, offset_bytes, buffer);
  if (whole) way_.Note(copies, (MonotonicNs() - start_ns) / (buffer.size() / kPageBytes));
  taken_ = false;
  return whole;
}

}  // namespace evfs::client
