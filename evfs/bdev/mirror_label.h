// What each member of a mirror says of itself, and which member that leaves to be believed.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "evfs/base/page_buffer.h"
#include "evfs/bdev/device.h"

namespace evfs {

inline constexpr size_t kMirrorRegions = 8192;
using MirrorRegions = std::bitset<kMirrorRegions>;

// Each flush writes the next label, so a copy that lacks anything flushed has an older one.
struct MirrorLabel {
  // A point in the history of a mirror's content.
  struct Version {
    uint64_t branch = 0;
    uint64_t flushes = 0;
  };
  enum State : uint64_t {
    // It has all that was flushed.
    kWhole,
    // It is being brought up to date, and is of no use without the member that it is copied from.
    kPartial,
    // It is whole, and was last written by itself, as a plain device.
    kAlone,
  };

  // The newer of the page's two, if either is intact.
  static std::optional<MirrorLabel> Decode(const PageBuffer& page);
  // Leaves the one before it in place, in case the write is torn.
  void Encode(const PageBuffer& page) const;

  // Starts a branch, for when the content goes on without some member.
  void Fork();
  bool Follows(const MirrorLabel& older) const;

  std::array<char, 8> magic = {'E', 'V', 'F', 'S', 'M', 'I', 'R', 'R'};
  uint64_t mirror_id = 0;
  Version version;
  State state = kWhole;
  uint64_t region_bytes = 0;
  // Where earlier branches were left, the latest first.
  std::array<Version, 16> forks = {};
  // Where members may differ that have this label or the one before it.
  MirrorRegions unsure;
};
static_assert(sizeof(MirrorLabel) == 1328);

// Of the volume on a device: its id, and a pair that grows with each commit.
struct VolumeAge {
  uint64_t volume_id = 0;
  std::pair<uint64_t, uint64_t> commits;
};
using AgeReader = std::function<Task<Result<VolumeAge>>(Device&)>;

struct MirrorMember {
  std::string name;
  std::unique_ptr<Device> device;
  std::optional<MirrorLabel> label = {};
};

// The index of the member that has all that any of them has flushed. ENOTUNIQ, with the way out, if
// there is no such member or another holds something that a rebuild must not overwrite.
// `read_age` judges members that have a volume but no label.
Task<Result<size_t>> ChooseSource(std::span<const MirrorMember> members, const AgeReader& read_age);

}  // namespace evfs
