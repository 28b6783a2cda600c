#include "evfs/bdev/spdk_dma.h"

#include <spdk/env.h>

#include <algorithm>

#include "evfs/base/units.h"

namespace evfs::spdk {
namespace {

constexpr size_t kChunkBytes = 2 * kMiB;

bool Register(std::span<std::byte> bytes) {
  if (spdk_mem_register(bytes.data(), bytes.size()) != 0) return false;
  // That succeeds even if the IOMMU refused, as it does at the limit of locked memory.
  if (spdk_vtophys(&bytes.front(), nullptr) != SPDK_VTOPHYS_ERROR &&
      spdk_vtophys(&bytes.back(), nullptr) != SPDK_VTOPHYS_ERROR) {
    return true;
  }
  spdk_mem_unregister(bytes.data(), bytes.size());
  return false;
}

}  // namespace

std::span<std::byte> DmaRanges::Range::chunk_bytes(size_t index) const {
  const std::span<std::byte> rest = bytes.subspan(index * kChunkBytes);
  return rest.first(std::min(rest.size(), kChunkBytes));
}

void DmaRanges::Add(std::span<std::byte> bytes) {
  ranges_[bytes.data()] = {bytes,
                           std::vector(DivideUp(bytes.size(), kChunkBytes), Chunk::kUntried)};
}

void DmaRanges::Remove(std::span<std::byte> bytes) {
  const auto node = ranges_.extract(bytes.data());
  for (size_t i = 0; node && i < node.mapped().chunks.size(); ++i) {
    if (node.mapped().chunks[i] != Chunk::kPinned) continue;
    const std::span<std::byte> chunk = node.mapped().chunk_bytes(i);
    spdk_mem_unregister(chunk.data(), chunk.size());
  }
}

void DmaRanges::RemoveAll() {
  while (!ranges_.empty()) Remove(ranges_.begin()->second.bytes);
}

bool DmaRanges::Pin(std::span<const iovec> buffers) {
  return std::ranges::all_of(buffers, [this](const iovec& buffer) {
    return Pin(std::span(static_cast<std::byte*>(buffer.iov_base), buffer.iov_len));
  });
}

bool DmaRanges::Pin(std::span<std::byte> bytes) {
  const auto after = ranges_.upper_bound(bytes.data());
  if (after == ranges_.begin()) return false;
  Range& range = std::prev(after)->second;
  const size_t start = bytes.data() - range.bytes.data();
  if (start + bytes.size() > range.bytes.size()) return false;
  for (size_t i = start / kChunkBytes; i < DivideUp(start + bytes.size(), kChunkBytes); ++i) {
    Chunk& chunk = range.chunks[i];
    if (chunk == Chunk::kUntried) {
      chunk = Register(range.chunk_bytes(i)) ? Chunk::kPinned : Chunk::kRefused;
    }
    if (chunk == Chunk::kRefused) return false;
  }
  return true;
}

DmaBuffer AllocateDma(size_t bytes) {
  return {static_cast<std::byte*>(spdk_dma_malloc(bytes, kPageBytes, nullptr)), spdk_dma_free};
}

}  // namespace evfs::spdk
