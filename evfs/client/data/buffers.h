#pragma once

#include <sys/uio.h>

#include <cstddef>

namespace evfs::client {

// The program's memory for one read or write.
struct Buffers {
  const iovec* pieces;
  // No more than the pieces hold, nor than kMaxIoBytes.
  size_t bytes;
};

}  // namespace evfs::client
