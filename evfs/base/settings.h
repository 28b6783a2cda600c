// What the user can set, and how it is read.
#pragma once

#include <cstdint>
#include <string>

namespace evfs {

inline constexpr uint64_t kMinCacheBytes = uint64_t{4} << 20;
inline constexpr uint64_t kMaxCacheBytes = uint64_t{4} << 40;

struct Settings {
  std::string device;
  // Empty for the build's default.
  std::string driver;
  uint64_t cache_bytes = 0;
  uint32_t dirty_percent = 20;
};

}  // namespace evfs
