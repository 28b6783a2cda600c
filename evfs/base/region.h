#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"

namespace evfs {

// Zeroed, sparse memory that other processes can map but not resize. It is aligned to a huge page.
class Region {
 public:
  enum class Others : uint8_t { kRead, kReadAndWrite };
  static Result<Region> Create(const char* name, uint64_t bytes, Others others);

  Region(Region&& other) noexcept
      : fd_(std::move(other.fd_)),
        base_(std::exchange(other.base_, nullptr)),
        bytes_(other.bytes_) {}
  Region& operator=(Region&&) = delete;
  ~Region();

  int fd() const { return fd_.get(); }
  void* base() const { return base_; }
  uint64_t bytes() const { return bytes_; }
  // For when the descriptor has been handed out for the last time.
  void CloseFd() { fd_ = UniqueFd(); }

 private:
  Region(UniqueFd fd, void* base, uint64_t bytes)
      : fd_(std::move(fd)), base_(base), bytes_(bytes) {}

  UniqueFd fd_;
  void* base_;
  uint64_t bytes_;
};

}  // namespace evfs
