#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/engine/session_rings.h"
#include "evfs/shm/descriptor.h"

namespace evfs::engine {

// A call, copied out of its ring. Only the lengths of its names have been checked.
struct IncomingCall {
  std::string_view name() const { return std::string_view(names).substr(0, call.name_bytes); }
  std::string_view other_name() const { return std::string_view(names).substr(call.name_bytes); }
  bool has(uint32_t flag) const { return (call.flags & flag) != 0; }

  // EINVAL if it does not lie within the channel's.
  Result<std::span<std::byte>> buffer() const {
    if (call.length_bytes > shm::kMaxTransferBytes ||
        call.buffer_offset > shm::kBufferBytes - call.length_bytes) {
      return Status(EINVAL);
    }
    return std::span(channel->consumer.buffer() + call.buffer_offset, call.length_bytes);
  }

  // Fills in `call` and `names` from the descriptor's payload. False if that is garbage.
  [[nodiscard]] bool Copy(const std::byte* payload) {
    if (descriptor.payload_bytes < sizeof(call)) return false;
    std::memcpy(&call, payload, sizeof(call));
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const size_t names_bytes = call.name_bytes + call.other_name_bytes;
    if (descriptor.payload_bytes != sizeof(call) + names_bytes) return false;
    names.assign(reinterpret_cast<const char*>(payload + sizeof(call)), names_bytes);
    return true;
  }

  SessionRings* rings = nullptr;
  Channel* channel = nullptr;
  shm::Descriptor descriptor = {};
  shm::Call call = {};
  std::string names = {};
};

}  // namespace evfs::engine
