// Finding the records that are left in a segment which fails its checksum.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace evfs::fs {

struct Remnant {
  enum class State : uint8_t {
    // The damage was found in other pages.
    kSound,
    // It looks right, but may not be what was written.
    kDoubtful,
    // Records are missing here.
    kGap,
  };

  State state = State::kGap;
  // One record, unless this is a gap.
  std::string_view record = {};
};

// `pages` start where the segment did. `payload_bytes` is known if its header is still there.
std::vector<Remnant> FindRemnants(std::string_view pages, std::optional<uint32_t> payload_bytes);

}  // namespace evfs::fs
