#include "tests/sim/sim_image.h"

#include <algorithm>
#include <cstring>

#include "evfs/base/log.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {

SimImage::SimImage(uint64_t size_bytes)
    : size_bytes_(size_bytes), chunks_(DivideUp(size_bytes, kChunkPages * kPageBytes)) {}

void SimImage::Read(uint64_t offset_bytes, std::span<std::byte> bytes) const {
  EVFS_CHECK(offset_bytes + bytes.size() <= size_bytes_);
  while (!bytes.empty()) {
    const uint64_t number = offset_bytes / kPageBytes;
    const uint64_t within = offset_bytes % kPageBytes;
    const size_t count = std::min<uint64_t>(bytes.size(), kPageBytes - within);
    const Chunk* chunk = chunks_[number / kChunkPages].get();
    if (const Page* page = chunk != nullptr ? (*chunk)[number % kChunkPages].get() : nullptr) {
      std::memmove(bytes.data(), page->data() + within, count);
    } else {
      std::ranges::fill(bytes.first(count), std::byte{0});
    }
    offset_bytes += count;
    bytes = bytes.subspan(count);
  }
}

void SimImage::Write(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const uint64_t within = offset_bytes % kPageBytes;
    const size_t count = std::min<uint64_t>(bytes.size(), kPageBytes - within);
    Page page;
    Read(offset_bytes - within, page);
    std::memmove(page.data() + within, bytes.data(), count);
    SetPage(offset_bytes / kPageBytes, Share(page));
    offset_bytes += count;
    bytes = bytes.subspan(count);
  }
}

void SimImage::FlipBit(uint64_t offset_bytes, unsigned bit) {
  std::byte byte{};
  Read(offset_bytes, std::span(&byte, 1));
  byte ^= std::byte{1} << bit;
  Write(offset_bytes, std::span(&byte, 1));
}

SimImage::SharedPage SimImage::Share(std::span<const std::byte, kPageBytes> bytes) {
  if (IsAllZero(bytes)) return nullptr;
  auto page = std::make_shared_for_overwrite<Page>();
  std::ranges::copy(bytes, page->begin());
  return page;
}

void SimImage::SetPage(uint64_t number, SharedPage page) {
  std::shared_ptr<Chunk>& chunk = chunks_.at(number / kChunkPages);
  if (chunk == nullptr) {
    chunk = std::make_shared<Chunk>();
  } else if (chunk.use_count() > 1) {
    chunk = std::make_shared<Chunk>(*chunk);
  }
  (*chunk)[number % kChunkPages] = std::move(page);
}

}  // namespace evfs
