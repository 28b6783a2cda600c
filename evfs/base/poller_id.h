#pragma once

#include <cstdint>

namespace evfs {

// An engine's pollers are numbered from 0.
using PollerId = uint32_t;

inline constexpr PollerId kFirstPoller = 0;
inline constexpr uint32_t kMaxPollers = 64;

}  // namespace evfs
