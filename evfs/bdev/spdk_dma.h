#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "evfs/base/per_poller.h"

namespace evfs::spdk {

// Memory outside SPDK's heap that a PCIe drive may reach through its IOMMU. It is large and sparse,
// so each chunk is pinned and mapped when a transfer first needs it. It is the first poller's.
class DmaRanges {
 public:
  // It must start where a huge page would.
  void Add(std::span<std::byte> bytes);
  // Does nothing to a range that was not added.
  void Remove(std::span<std::byte> bytes);
  void RemoveAll();

  // Whether the drive can now reach all of `buffers`. Any poller.
  Task<bool> Pin(std::span<const iovec> buffers);

 private:
  enum class Chunk : uint8_t { kUntried, kPinned, kRefused };
  struct Range {
    std::span<std::byte> chunk_bytes(size_t index) const;

    std::span<std::byte> bytes;
    std::vector<Chunk> chunks;
  };

  void Forget(std::span<std::byte> bytes);
  bool PinChunk(std::byte* start);

  // By their start.
  std::map<std::byte*, Range> ranges_;
  // What PinChunk() has said of each chunk, so that a poller asks only once.
  PerPoller<std::unordered_map<std::byte*, bool>> answers_;
};

// Pages of SPDK's heap, which any drive can reach. Null if the heap is full.
using DmaBuffer = std::unique_ptr<std::byte, void (*)(void*)>;
DmaBuffer AllocateDma(size_t bytes);

}  // namespace evfs::spdk
