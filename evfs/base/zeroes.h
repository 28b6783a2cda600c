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

inline bool IsAllZero(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == std::byte{0} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace evfs
