#include "evfs/client/runtime/memory.h"

#include <atomic>
#include <bit>

namespace evfs::client {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

constexpr size_t kPooledBuffers = 16;
EVFS_LARGE constinit char pool[kPooledBuffers][PathBuffer::kBytes];
constinit std::atomic<uint64_t> pool_taken = 0;

}  // namespace

Result<Pages> Pages::Allocate(size_t bytes) {
  TRY_ASSIGN(const long start,
             TryKernel(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, kAnonymous, -1));
  return Pages(start, bytes);
}

Result<Pages> Pages::Share(int fd, size_t bytes, int protection) {
  const size_t whole_bytes = RoundUp(bytes, kPageBytes);
  const size_t spare_bytes = bytes < kHugePageBytes ? 0 : kHugePageBytes;
  TRY_ASSIGN(const long room,
             TryKernel(SYS_mmap, 0, whole_bytes + spare_bytes, PROT_NONE, kAnonymous, -1));
  const long start = spare_bytes == 0 ? room : static_cast<long>(RoundUp(room, kHugePageBytes));
  if (start != room) Kernel(SYS_munmap, room, start - room);
  if (spare_bytes != 0) Kernel(SYS_munmap, start + whole_bytes, spare_bytes - (start - room));
  Pages pages(start, bytes);
  TRY(TryKernel(SYS_mmap, start, bytes, protection, MAP_SHARED | MAP_FIXED, fd));
  Kernel(SYS_madvise, start, bytes, MADV_DONTDUMP);
  return pages;
}

Result<Pages> Pages::Map(int fd, uint64_t offset_bytes, size_t bytes, int protection) {
  TRY_ASSIGN(const long start,
             TryKernel(SYS_mmap, 0, bytes, protection, MAP_SHARED, fd, offset_bytes));
  return Pages(start, bytes);
}

void Pages::ReplaceWith(Pages other) const {
  const int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (!IsFailure(Kernel(SYS_mremap, other.start_, bytes_, bytes_, flags, start_))) other.Release();
}

Result<char*> PathBuffer::Get() {
  uint64_t taken = pool_taken.load();
  while (bytes_ == nullptr && std::countr_one(taken) < int{kPooledBuffers}) {
    const int index = std::countr_one(taken);
    if (pool_taken.compare_exchange_weak(taken, taken | uint64_t{1} << index)) bytes_ = pool[index];
  }
  if (bytes_ == nullptr) {
    TRY_ASSIGN(Pages pages, Pages::Allocate(kBytes));
    bytes_ = static_cast<char*>(pages.Release());
  }
  return bytes_;
}

void PathBuffer::Free() {
  const size_t index = static_cast<size_t>(AsWord(bytes_) - AsWord(&pool)) / kBytes;
  if (index < kPooledBuffers) {
    pool_taken.fetch_and(~(uint64_t{1} << index));
  } else {
    Kernel(SYS_munmap, bytes_, kBytes);
  }
}

}  // namespace evfs::client
