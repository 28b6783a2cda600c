// Arithmetic on the buffer lists that reads and writes take.
#pragma once

#include <sys/eventfd.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"
#include "evfs/bdev/device.h"

namespace evfs {

enum class IoDirection : uint8_t { kRead, kWrite };

inline uint64_t TotalBytes(std::span<const iovec> buffers) {
  uint64_t total = 0;
  for (const iovec& buffer : buffers) total += buffer.iov_len;
  return total;
}

inline void CountTransfer(IoDirection direction, std::span<const iovec> buffers,
                          DeviceTraffic& traffic) {
  const bool reads = direction == IoDirection::kRead;
  ++(reads ? traffic.reads : traffic.writes);
  (reads ? traffic.read_bytes : traffic.written_bytes) += TotalBytes(buffers);
}

// Whether a transfer keeps a Device's rules of alignment and ends within `limit_bytes`.
inline bool IsValidTransfer(uint64_t offset_bytes, std::span<const iovec> buffers,
                            uint64_t limit_bytes) {
  uint64_t bits = offset_bytes;
  for (const iovec& buffer : buffers) {
    bits |= reinterpret_cast<uintptr_t>(buffer.iov_base) | buffer.iov_len;
  }
  return bits % kPageBytes == 0 && buffers.size() <= kMaxIoBuffers && offset_bytes <= limit_bytes &&
         TotalBytes(buffers) <= limit_bytes - offset_bytes;
}

// Appends to `slice` the part of `buffers` that follows `skip_bytes` and is `length_bytes` long.
inline void AppendSlice(std::span<const iovec> buffers, uint64_t skip_bytes, uint64_t length_bytes,
                        std::vector<iovec>& slice) {
  for (const iovec& buffer : buffers) {
    const uint64_t skipped = std::min<uint64_t>(skip_bytes, buffer.iov_len);
    const uint64_t taken = std::min<uint64_t>(length_bytes, buffer.iov_len - skipped);
    if (taken > 0) slice.push_back({static_cast<std::byte*>(buffer.iov_base) + skipped, taken});
    skip_bytes -= skipped;
    length_bytes -= taken;
  }
}

// Calls `visit` with each page of `buffers`, in order.
template <typename Visit>
void ForEachPage(std::span<const iovec> buffers, Visit visit) {
  for (const iovec& buffer : buffers) {
    auto* bytes = static_cast<std::byte*>(buffer.iov_base);
    for (size_t at = 0; at < buffer.iov_len; at += kPageBytes) {
      visit(std::span<std::byte, kPageBytes>(bytes + at, kPageBytes));
    }
  }
}

inline Task<Status> Transfer(Device& device, IoDirection direction, uint64_t offset_bytes,
                             std::span<const iovec> buffers) {
  if (direction == IoDirection::kRead) return device.Read(offset_bytes, buffers);
  return device.Write(offset_bytes, buffers);
}

// The wait_fd() of a device that has nothing to announce.
inline UniqueFd NeverReadyFd() { return UniqueFd(eventfd(0, EFD_CLOEXEC)); }

}  // namespace evfs
