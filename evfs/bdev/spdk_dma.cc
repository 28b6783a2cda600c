#include "evfs/bdev/spdk_dma.h"

#include <spdk/env.h>

#include <algorithm>

#include "evfs/base/units.h"

namespace evfs::spdk {

bool DmaRanges::Register(std::span<std::byte> bytes) {
  if (bytes.empty() || spdk_mem_register(bytes.data(), bytes.size()) != 0) return false;
  // That succeeds even if the IOMMU refused.
  if (spdk_vtophys(&bytes.front(), nullptr) == SPDK_VTOPHYS_ERROR ||
      spdk_vtophys(&bytes.back(), nullptr) == SPDK_VTOPHYS_ERROR) {
    spdk_mem_unregister(bytes.data(), bytes.size());
    return false;
  }
  ranges_[bytes.data()] = bytes.data() + bytes.size();
  return true;
}

void DmaRanges::Unregister(std::span<std::byte> bytes) {
  if (ranges_.erase(bytes.data()) > 0) spdk_mem_unregister(bytes.data(), bytes.size());
}

void DmaRanges::UnregisterAll() {
  while (!ranges_.empty()) Unregister({ranges_.begin()->first, ranges_.begin()->second});
}

bool DmaRanges::Contain(std::span<const iovec> buffers) const {
  return std::ranges::all_of(buffers, [this](const iovec& buffer) {
    auto* start = static_cast<std::byte*>(buffer.iov_base);
    const auto after = ranges_.upper_bound(start);
    return after != ranges_.begin() && start + buffer.iov_len <= std::prev(after)->second;
  });
}

DmaBuffer AllocateDma(size_t bytes) {
  return {static_cast<std::byte*>(spdk_dma_malloc(bytes, kPageBytes, nullptr)), spdk_dma_free};
}

}  // namespace evfs::spdk
