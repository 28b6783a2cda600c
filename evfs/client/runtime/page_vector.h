#pragma once

#include <algorithm>
#include <type_traits>

#include "evfs/client/runtime/memory.h"

namespace evfs::client {

// A list that grows without malloc.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class PageVector {
 public:
  Status Resize(size_t size) {
    if (size * sizeof(T) > pages_.bytes()) {
      TRY_ASSIGN(Pages larger, Pages::Allocate(RoundUp(2 * size * sizeof(T), 16 * kKiB)));
      std::copy_n(begin(), size_, larger.get<T>());
      pages_ = std::move(larger);
    }
    size_ = size;
    return {};
  }
  Status Add(const T& item) {
    TRY(Resize(size_ + 1));
    end()[-1] = item;
    return {};
  }

  T* begin() const { return pages_.get<T>(); }
  T* end() const { return begin() + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t index) const { return begin()[index]; }

 private:
  Pages pages_;
  size_t size_ = 0;
};

}  // namespace evfs::client
