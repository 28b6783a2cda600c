#include "tests/sim/crash/content.h"

#include <random>
#include <string>

#include "evfs/base/log.h"

namespace evfs::crash {

std::string_view Pattern(WriteId id, Range range) {
  // Primes, so that no two pages or writes line up.
  constexpr size_t kPeriod = 1'000'003;
  constexpr uint64_t kStride = 7919;
  static const std::string kZeroes(kMaxPatternBytes, '\0');
  static const std::string kTable = [] {
    std::minstd_rand random(1);
    std::string table(kPeriod, '\0');
    for (char& byte : table) byte = static_cast<char>(1 + random() % 255);
    return table + table.substr(0, kMaxPatternBytes);
  }();
  EVFS_CHECK(range.size() <= kMaxPatternBytes);
  if (id == 0) return std::string_view(kZeroes).substr(0, range.size());
  return std::string_view(kTable).substr((range.begin + id * kStride) % kPeriod, range.size());
}

void Content::Put(Range range, WriteId id) {
  const WriteId after = At(range.end);
  starts_.erase(starts_.lower_bound(range.begin), starts_.upper_bound(range.end));
  starts_[range.begin] = id;
  starts_[range.end] = after;
  if (id != 0) size_bytes_ = std::max(size_bytes_, range.end);
}

void Content::Resize(uint64_t size_bytes) {
  if (size_bytes < size_bytes_) Put({size_bytes, size_bytes_}, 0);
  size_bytes_ = size_bytes;
}

}  // namespace evfs::crash
