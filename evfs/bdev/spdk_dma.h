#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace evfs::spdk {

// Memory outside SPDK's heap that a PCIe drive may reach through its IOMMU. It is large and sparse,
// so each chunk is pinned and mapped when a transfer first needs it.
class DmaRanges {
 public:
  void Add(std::span<std::byte> bytes);
  // Does nothing to a range that was not added.
  void Remove(std::span<std::byte> bytes);
  void RemoveAll();

  // Whether the drive can now reach all of `buffers`.
  bool Pin(std::span<const iovec> buffers);

 private:
  enum class Chunk : uint8_t { kUntried, kPinned, kRefused };
  struct Range {
    std::span<std::byte> chunk_bytes(size_t index) const;

    std::span<std::byte> bytes;
    std::vector<Chunk> chunks;
  };

  bool Pin(std::span<std::byte> bytes);

  // By their start.
  std::map<std::byte*, Range> ranges_;
};

// Pages of SPDK's heap, which any drive can reach. Null if the heap is full.
using DmaBuffer = std::unique_ptr<std::byte, void (*)(void*)>;
DmaBuffer AllocateDma(size_t bytes);

}  // namespace evfs::spdk
