#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <span>

#include "evfs/base/units.h"

namespace evfs {

// Zeroed memory that is fit for device I/O: whole pages, aligned to a page.
class PageBuffer {
 public:
  PageBuffer() = default;
  explicit PageBuffer(size_t min_bytes)
      : size_(RoundUp(min_bytes, kPageBytes)),
        data_(static_cast<std::byte*>(::operator new(size_, kAlignment))) {
    std::memset(data_.get(), 0, size_);
  }

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ ? size_ : 0; }
  std::span<std::byte> bytes() const { return {data(), size()}; }
  iovec as_iovec() const { return {data(), size()}; }

 private:
  static constexpr std::align_val_t kAlignment{kPageBytes};
  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };

  size_t size_ = 0;
  std::unique_ptr<std::byte, Free> data_;
};

}  // namespace evfs
