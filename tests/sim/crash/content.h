// What a file holds, kept as which write each range came from.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "evfs/base/range_set.h"

namespace evfs::crash {

// Writes are numbered from 1. Number 0 stands for zeroes.
using WriteId = uint32_t;

inline constexpr size_t kMaxPatternBytes = 256 * 1024;

// The bytes that this write puts there. They differ with the write and the offset, and are never 0.
std::string_view Pattern(WriteId id, Range range);

class Content {
 public:
  uint64_t size_bytes() const { return size_bytes_; }
  // Each write runs up to the next entry.
  const std::map<uint64_t, WriteId>& starts() const { return starts_; }
  WriteId At(uint64_t offset_bytes) const {
    return std::prev(starts_.upper_bound(offset_bytes))->second;
  }

  // It extends the file, unless `id` is 0.
  void Put(Range range, WriteId id);
  void Resize(uint64_t size_bytes);

 private:
  uint64_t size_bytes_ = 0;
  std::map<uint64_t, WriteId> starts_{{0, 0}};
};

}  // namespace evfs::crash
