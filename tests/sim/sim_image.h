#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "evfs/base/units.h"

namespace evfs {

// The bytes of a simulated device: sparse, and cheap to copy, since copies share their pages.
class SimImage {
 public:
  using Page = std::array<std::byte, kPageBytes>;
  // Null stands for zeroes.
  using SharedPage = std::shared_ptr<const Page>;

  explicit SimImage(uint64_t size_bytes);

  uint64_t size_bytes() const { return size_bytes_; }

  void Enlarge(uint64_t size_bytes) {
    size_bytes_ = size_bytes;
    chunks_.resize(DivideUp(size_bytes, kChunkPages * kPageBytes));
  }

  // At any offset and of any length.
  void Read(uint64_t offset_bytes, std::span<std::byte> bytes) const;
  void Write(uint64_t offset_bytes, std::span<const std::byte> bytes);
  void FlipBit(uint64_t offset_bytes, unsigned bit);

  static SharedPage Share(std::span<const std::byte, kPageBytes> bytes);
  void SetPage(uint64_t number, SharedPage page);

 private:
  static constexpr uint64_t kChunkPages = 64;
  using Chunk = std::array<SharedPage, kChunkPages>;

  uint64_t size_bytes_;
  std::vector<std::shared_ptr<Chunk>> chunks_;
};

}  // namespace evfs
