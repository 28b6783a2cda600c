#include "evfs/bdev/spdk_dma.h"

#include <spdk/env.h>

#include <algorithm>

#include "evfs/base/log.h"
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

void DmaRanges::Forget(std::span<std::byte> bytes) {
  for (PollerId poller = 0; poller < PollerCount(); ++poller) {
    TellLater(poller, [this, bytes] {
      std::erase_if(*answers_, [bytes](const auto& answer) {
        return answer.first >= bytes.data() && answer.first < bytes.data() + bytes.size();
      });
    });
  }
}

void DmaRanges::Add(std::span<std::byte> bytes) {
  EVFS_CHECK(reinterpret_cast<uintptr_t>(bytes.data()) % kChunkBytes == 0);
  Forget(bytes);
  ranges_[bytes.data()] = {bytes,
                           std::vector(DivideUp(bytes.size(), kChunkBytes), Chunk::kUntried)};
}

void DmaRanges::Remove(std::span<std::byte> bytes) {
  const auto node = ranges_.extract(bytes.data());
  if (node) Forget(bytes);
  for (size_t i = 0; node && i < node.mapped().chunks.size(); ++i) {
    if (node.mapped().chunks[i] != Chunk::kPinned) continue;
    const std::span<std::byte> chunk = node.mapped().chunk_bytes(i);
    spdk_mem_unregister(chunk.data(), chunk.size());
  }
}

void DmaRanges::RemoveAll() {
  while (!ranges_.empty()) Remove(ranges_.begin()->second.bytes);
}

Task<bool> DmaRanges::Pin(std::span<const iovec> buffers) {
  for (const iovec& buffer : buffers) {
    auto* const start = static_cast<std::byte*>(buffer.iov_base);
    for (std::byte* chunk = start - reinterpret_cast<uintptr_t>(start) % kChunkBytes;
         chunk < start + buffer.iov_len; chunk += kChunkBytes) {
      if (!answers_->contains(chunk)) {
        const bool pinned =
            co_await Ask(kFirstPoller, [this, chunk] { return Finished(PinChunk(chunk)); });
        (*answers_)[chunk] = pinned;
      }
      if (!(*answers_)[chunk]) co_return false;
    }
  }
  co_return true;
}

bool DmaRanges::PinChunk(std::byte* start) {
  const auto after = ranges_.upper_bound(start);
  if (after == ranges_.begin()) return false;
  Range& range = std::prev(after)->second;
  const size_t index = (start - range.bytes.data()) / kChunkBytes;
  if (index >= range.chunks.size()) return false;
  Chunk& chunk = range.chunks[index];
  if (chunk == Chunk::kUntried) {
    chunk = Register(range.chunk_bytes(index)) ? Chunk::kPinned : Chunk::kRefused;
  }
  return chunk == Chunk::kPinned;
}

DmaBuffer AllocateDma(size_t bytes) {
  return {static_cast<std::byte*>(spdk_dma_malloc(bytes, kPageBytes, nullptr)), spdk_dma_free};
}

}  // namespace evfs::spdk
