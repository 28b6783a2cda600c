#pragma once

#include <algorithm>
#include <cstdint>

namespace evfs {

// Decides how far past a read to fill. The engine hears only of the reads that miss, so a reader is
// sequential if it misses inside, or right at the end of, what was last filled for it.
class ReadAhead {
 public:
  void set_random(bool random) { random_ = random; }

  bool IsSequential(uint64_t first) const {
    return !random_ && first >= last_miss_ && first <= filled_end_;
  }

  // For a miss on the pages [first, end): the page before which to stop filling.
  uint64_t OnMiss(uint64_t first, uint64_t end, uint32_t max_pages) {
    const bool sequential = IsSequential(first);
    window_pages_ = sequential ? std::min(std::max(window_pages_ * 4, kMinPages), max_pages) : 0;
    last_miss_ = first;
    // Topping up in large steps keeps the device's requests large.
    if (!sequential || filled_end_ < end + window_pages_ / 2) filled_end_ = end + window_pages_;
    return std::max(filled_end_, end);
  }

 private:
  static constexpr uint32_t kMinPages = 8;

  bool random_ = false;
  uint32_t window_pages_ = 0;
  uint64_t last_miss_ = 0;
  uint64_t filled_end_ = 0;
};

}  // namespace evfs
