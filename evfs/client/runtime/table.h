#pragma once

#include <atomic>

#include "evfs/client/runtime/memory.h"

namespace evfs::client {

// An array that starts as zeroes, of which most processes use only the first few. The others get
// their memory once one is needed, since even untouched memory counts against the system's commit
// limit, and spreads what a fork must copy over more page tables. Any thread, signal handlers
// included.
template <typename T, size_t kFew, size_t kCapacity>
class Table {
 public:
  // How many may be used. Pairs with MakeRoom().
  size_t room() const {
    return rest_.load(std::memory_order_acquire) != nullptr ? kCapacity : kFew;
  }
  // EMFILE if `index` is past its capacity.
  Status MakeRoom(size_t index) {
    if (index < kFew || index < room()) return {};
    return index < kCapacity ? Grow() : Status(EMFILE);
  }
  // A table that is not static must end with this.
  void Free() {
    if (T* const rest = rest_.exchange(nullptr)) Pages::Free(rest, kRestBytes);
  }

  T& operator[](size_t index) {
    if (index < kFew) [[likely]]
      return reinterpret_cast<T*>(few_)[index];
    return rest_.load(std::memory_order_acquire)[index - kFew];
  }
  const T& operator[](size_t index) const { return const_cast<Table&>(*this)[index]; }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  static constexpr size_t kEachBytes = sizeof(T);
  static constexpr size_t kRestBytes = (kCapacity - kFew) * kEachBytes;

  [[gnu::cold, gnu::noinline]] Status Grow() {
    TRY_ASSIGN(Pages pages, Pages::Allocate(kRestBytes));
    if (T* none = nullptr; rest_.compare_exchange_strong(none, pages.get<T>())) pages.Release();
    return {};
  }

  std::atomic<T*> rest_;
  // It must lie in zeroed memory: constructing these would touch their pages.
  union {
    std::byte none_ = {};
    alignas(T) std::byte few_[kFew * kEachBytes];
  };
};

}  // namespace evfs::client
