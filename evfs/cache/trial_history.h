#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace evfs {

// Remembers which pages were lately evicted from a trial. It may forget some, or take a neighbour
// for one.
class TrialHistory {
 public:
  explicit TrialHistory(uint32_t frames) : size_(std::bit_ceil(frames / 4)) {}

  void NoteEvicted(uint32_t inode, uint32_t page) {
    if (entries_.empty()) entries_.resize(size_);
    const uint64_t hash = Hash(inode, page);
    entries_[hash & (size_ - 1)] = {static_cast<uint32_t>(hash >> 32), ++evictions_};
  }

  // Whether the page would still be there in a cache with `frames` more.
  bool WasNear(uint32_t inode, uint32_t page, uint32_t frames) const {
    if (entries_.empty()) return false;
    const uint64_t hash = Hash(inode, page);
    const Entry& entry = entries_[hash & (size_ - 1)];
    return entry.key == hash >> 32 && evictions_ - entry.eviction < frames;
  }

 private:
  static constexpr uint32_t kPagesPerEntry = 16;

  struct Entry {
    uint32_t key = 0;
    uint32_t eviction = 0;
  };

  static uint64_t Hash(uint32_t inode, uint32_t page) {
    const uint64_t mixed = (uint64_t{inode} << 32 | page / kPagesPerEntry) * 0x9e37'79b9'7f4a'7c15;
    return mixed ^ mixed >> 29;
  }

  const uint32_t size_;
  std::vector<Entry> entries_;
  uint32_t evictions_ = 0;
};

}  // namespace evfs
