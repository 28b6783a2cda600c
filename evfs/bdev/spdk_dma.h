#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <map>
#include <memory>
#include <span>

namespace evfs::spdk {

// The memory outside SPDK's heap that a PCIe drive can reach through its IOMMU.
class DmaRanges {
 public:
  // False if it cannot be pinned and mapped.
  bool Register(std::span<std::byte> bytes);
  // Does nothing to a range that is not registered.
  void Unregister(std::span<std::byte> bytes);
  void UnregisterAll();

  bool Contain(std::span<const iovec> buffers) const;

 private:
  // The end of each range, by its start.
  std::map<std::byte*, std::byte*> ranges_;
};

// Pages of SPDK's heap, which any drive can reach. Null if the heap is full.
using DmaBuffer = std::unique_ptr<std::byte, void (*)(void*)>;
DmaBuffer AllocateDma(size_t bytes);

}  // namespace evfs::spdk
