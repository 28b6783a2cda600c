#include "evfs/client/runtime/path_buffer.h"

#include <array>
#include <atomic>
#include <bit>

#include "evfs/client/runtime/table.h"

namespace evfs::client {
namespace {

constexpr uint32_t kPooledBuffers = 16;
EVFS_TABLE constinit Table<std::array<char, PathBuffer::kBytes>, 2, kPooledBuffers> pool{};
constinit std::atomic<uint64_t> pool_taken = 0;

}  // namespace

Result<char*> PathBuffer::Get() {
  uint64_t taken = pool_taken.load();
  while (bytes_ == nullptr && (index_ = std::countr_one(taken)) < kPooledBuffers) {
    TRY(pool.MakeRoom(index_));
    if (pool_taken.compare_exchange_weak(taken, taken | uint64_t{1} << index_)) {
      bytes_ = pool[index_].data();
    }
  }
  if (bytes_ == nullptr) {
    TRY_ASSIGN(Pages pages, Pages::Allocate(kBytes));
    bytes_ = static_cast<char*>(pages.Release());
  }
  return bytes_;
}

void PathBuffer::Free() {
  if (index_ < kPooledBuffers) {
    pool_taken.fetch_and(~(uint64_t{1} << index_));
  } else {
    Kernel(SYS_munmap, bytes_, kBytes);
  }
}

}  // namespace evfs::client
