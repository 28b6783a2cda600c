// The release. The library and the engine of one release work only with each other.
#pragma once

#include <cstdint>

namespace evfs {

inline constexpr uint32_t kMajorVersion = 0;
inline constexpr uint32_t kMinorVersion = 1;
inline constexpr uint32_t kPatchVersion = 0;

}  // namespace evfs
