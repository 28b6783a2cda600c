#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "evfs/client/runtime/kernel.h"

namespace evfs::client {

// Room for a path, taken on first use. It is not on the stack, since a signal handler's is small.
class PathBuffer {
 public:
  // The longest path, with the targets of as many symlinks as Linux follows. Little is ever
  // touched.
  static constexpr size_t kBytes = 42 * PATH_MAX;

  PathBuffer() = default;
  PathBuffer(const PathBuffer&) = delete;
  ~PathBuffer() {
    if (bytes_ != nullptr) Free();
  }

  // The same bytes every time.
  Result<char*> Get();

 private:
  void Free();

  char* bytes_ = nullptr;
  // Its number in the pool, if it is from there.
  uint32_t index_ = 0;
};

}  // namespace evfs::client
