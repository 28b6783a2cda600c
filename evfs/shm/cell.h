// The two building blocks of memory that the engine writes and programs read without locks.
#pragma once

#include <atomic>
#include <cstdint>

namespace evfs::shm {

// A value with one writer at a time. It is never torn, and orders nothing by itself.
template <typename T>
class Cell {
 public:
  T get() const { return value_.load(std::memory_order_relaxed); }
  operator T() const { return get(); }
  Cell& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }
  Cell& operator=(const Cell& other) { return *this = other.get(); }
  // For the rare cell that has two writers.
  bool Replace(T expected, T value) {
    return value_.compare_exchange_strong(expected, value, std::memory_order_relaxed);
  }
  void operator+=(T amount) { *this = get() + amount; }
  void operator-=(T amount) { *this = get() - amount; }

 private:
  std::atomic<T> value_;
};

// A sequence lock: odd while its one writer changes what it guards.
class Version {
 public:
  class [[nodiscard]] Change {
   public:
    explicit Change(Version& version) : version_(version) { version_.BeginChange(); }
    Change(const Change&) = delete;
    ~Change() { version_.EndChange(); }

   private:
    Version& version_;
  };

  void BeginChange() {
    count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    // Pairs with the fence in Unchanged(): a reader that saw any of the change sees the odd count.
    std::atomic_thread_fence(std::memory_order_release);
  }
  void EndChange() {
    // Pairs with the acquire in BeginRead(): a reader that sees the even count sees the change.
    count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  uint32_t BeginRead() const { return count_.load(std::memory_order_acquire); }
  // Whether all that was read since BeginRead() gave `seen` belongs together.
  bool Unchanged(uint32_t seen) const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return (seen & 1) == 0 && count_.load(std::memory_order_relaxed) == seen;
  }

 private:
  std::atomic<uint32_t> count_;
};

// For two sides that each store and then load what the other stored: with this between the store
// and the load on both sides, at least one sees the other.
inline void StoreLoadFence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace evfs::shm
