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

// For at most a page.
inline bool IsZero(std::span<const std::byte> bytes) {
  return std::memcmp(bytes.data(), Zeroes(bytes.size()).data(), bytes.size()) == 0;
}

}  // namespace evfs
