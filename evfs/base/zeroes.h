#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>

#include "evfs/base/units.h"

namespace evfs {

// At most a page of them.
inline std::span<const std::byte> Zeroes(size_t count) {
  static constexpr std::array<std::byte, kPageBytes> kPage{};
  return std::span(kPage).first(count);
}

// Both are as long, and whole words.
inline void XorInto(std::span<std::byte> sum, std::span<const std::byte> bytes) {
  std::byte* __restrict const to = sum.data();
  const std::byte* __restrict const from = bytes.data();
  for (size_t at = 0; at < sum.size(); at += sizeof(uint64_t)) {
    uint64_t one = 0;
    uint64_t other = 0;
    std::memcpy(&one, to + at, sizeof(one));
    std::memcpy(&other, from + at, sizeof(other));
    one ^= other;
    std::memcpy(to + at, &one, sizeof(one));
  }
}

inline bool IsAllZero(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == std::byte{0} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace evfs
