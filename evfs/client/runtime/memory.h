// Memory without malloc, which the client may be interrupting.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <span>
#include <utility>

#include "evfs/client/runtime/kernel.h"
#include "evfs/shm/cell.h"

// For zeroes that fill pages. They follow the small variables, so that those share one page.
#define EVFS_TABLE [[gnu::section(".lbss.1")]]

namespace evfs::client {

// Owns a mapping.
class Pages {
 public:
  // Zeroes, which take no memory until they are touched.
  static Result<Pages> Allocate(size_t bytes);
  // All of a region that the engine shares. It is left out of core dumps, and aligned to a huge
  // page if it can hold one.
  static Result<Pages> Share(int fd, size_t bytes, int protection);
  static Result<Pages> Map(int fd, uint64_t offset_bytes, size_t bytes, int protection);

  constexpr Pages() = default;
  Pages(Pages&& other) noexcept
      : start_(std::exchange(other.start_, nullptr)), bytes_(other.bytes_) {}
  Pages& operator=(Pages other) noexcept {
    std::swap(start_, other.start_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages() {
    if (start_ != nullptr) Free(start_, bytes_);
  }
  // For what Release() gave.
  static void Free(void* start, size_t bytes);

  // The large ones are sparse, so mlockall() must leave them out. This gives the lowest that ends
  // above the address, or an empty span.
  static std::span<std::byte> LargeFrom(uintptr_t address);
  // mlockall()'s flags while the kernel locks every new mapping, and otherwise 0.
  static constinit inline shm::Cell<int> future_locking{};

  template <typename T = std::byte>
  T* get() const {
    return static_cast<T*>(start_);
  }
  size_t bytes() const { return bytes_; }
  void* Release() { return std::exchange(start_, nullptr); }
  // Puts `other`, of the same size, in place of what is mapped, in one step.
  void ReplaceWith(Pages other) const;

 private:
  Pages(long start, size_t bytes);

  void* start_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace evfs::client
