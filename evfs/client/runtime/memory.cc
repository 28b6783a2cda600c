#include "evfs/client/runtime/memory.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace evfs::client {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

constexpr size_t kLargeBytes = kMiB;
struct Large {
  std::atomic<std::byte*> start;
  shm::Cell<size_t> bytes;
};
EVFS_TABLE constinit std::array<Large, 1024> large{};

Result<long> MapUnlocked(long at, size_t bytes, int protection, int flags, int fd = -1,
                         uint64_t offset_bytes = 0) {
  if (Pages::future_locking == 0 || bytes < kLargeBytes) {
    return TryKernel(SYS_mmap, at, bytes, protection, at != 0 ? flags | MAP_FIXED : flags, fd,
                     offset_bytes);
  }
  // A mapping that grows stays unlocked, and does not count against the limit.
  TRY_ASSIGN(const long page,
             TryKernel(SYS_mmap, 0, kPageBytes, protection, flags, fd, offset_bytes));
  Kernel(SYS_munlock, page, kPageBytes);
  Result<long> grown = TryKernel(SYS_mremap, page, kPageBytes, bytes,
                                 MREMAP_MAYMOVE | (at != 0 ? MREMAP_FIXED : 0), at);
  if (!grown.ok()) Kernel(SYS_munmap, page, kPageBytes);
  return grown;
}

void ForgetLarge(const void* start, size_t bytes) {
  if (bytes < kLargeBytes) return;
  const auto found =
      std::ranges::find(large, start, [](const Large& each) { return each.start.load(); });
  if (found != large.end()) found->start = nullptr;
}

}  // namespace

Pages::Pages(long start, size_t bytes) : start_(reinterpret_cast<void*>(start)), bytes_(bytes) {
  if (bytes < kLargeBytes) return;
  for (Large& each : large) {
    if (std::byte* none = nullptr; !each.start.compare_exchange_strong(none, get())) continue;
    each.bytes = RoundUp(bytes, kPageBytes);
    return;
  }
}

void Pages::Free(void* start, size_t bytes) {
  ForgetLarge(start, bytes);
  Kernel(SYS_munmap, start, bytes);
}

std::span<std::byte> Pages::LargeFrom(uintptr_t address) {
  std::span<std::byte> lowest;
  for (const Large& each : large) {
    std::byte* const start = each.start;
    if (start == nullptr || AsWord(start) + each.bytes <= address) continue;
    if (lowest.empty() || start < lowest.data()) lowest = {start, each.bytes.get()};
  }
  return lowest;
}

Result<Pages> Pages::Allocate(size_t bytes) {
  TRY_ASSIGN(const long start, MapUnlocked(0, bytes, PROT_READ | PROT_WRITE, kAnonymous));
  return Pages(start, bytes);
}

Result<Pages> Pages::Share(int fd, size_t bytes, int protection) {
  const size_t whole_bytes = RoundUp(bytes, kPageBytes);
  const size_t spare_bytes = bytes < kHugePageBytes ? 0 : kHugePageBytes;
  TRY_ASSIGN(const long room, MapUnlocked(0, whole_bytes + spare_bytes, PROT_NONE, kAnonymous));
  const long start = spare_bytes == 0 ? room : static_cast<long>(RoundUp(room, kHugePageBytes));
  if (start != room) Kernel(SYS_munmap, room, start - room);
  if (spare_bytes != 0) Kernel(SYS_munmap, start + whole_bytes, spare_bytes - (start - room));
  Pages pages(start, bytes);
  TRY(MapUnlocked(start, bytes, protection, MAP_SHARED, fd));
  Kernel(SYS_madvise, start, bytes, MADV_DONTDUMP);
  return pages;
}

Result<Pages> Pages::Map(int fd, uint64_t offset_bytes, size_t bytes, int protection) {
  TRY_ASSIGN(const long start, MapUnlocked(0, bytes, protection, MAP_SHARED, fd, offset_bytes));
  return Pages(start, bytes);
}

void Pages::ReplaceWith(Pages other) const {
  const int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (!IsFailure(Kernel(SYS_mremap, other.start_, bytes_, bytes_, flags, start_)))
    ForgetLarge(other.Release(), bytes_);
}

}  // namespace evfs::client
