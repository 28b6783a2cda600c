// What the memfd of a hand-over holds.
#pragma once

#include "evfs/posix/exec/symlink_farm.h"
#include "evfs/posix/process/path.h"

namespace evfs::posix {

// What the next program cannot learn of itself from the kernel. Plain bytes.
struct NextProgram {
  // Where it is, and what the exec called it. Empty if the kernel runs the file itself.
  client::SettingText executable;
  client::SettingText name;
  // Its file, if the kernel runs evfs-exec in its place.
  int to_load = -1;
  bool has_loader = false;
};

namespace hand_over {

inline constexpr std::string_view kVariable = "EVFS_HAND_OVER";
inline constexpr std::string_view kPreload = "LD_PRELOAD";

// Followed by its mounts, and then its entries.
struct Record {
  // Changes with the layout, since the next program may load another build of the library.
  static constexpr uint64_t kMagic =
      0x4576'0000'2000'0000 + (uint64_t{shm::kProtocolVersion} << 20) + sizeof(Mount);
  static constexpr long kPreloadUntouched = -2;
  static constexpr long kPreloadAdded = -1;

  struct HeirSession {
    bool present = false;
    bool holds_locks = false;
    int socket = -1;
    std::array<int, client::Greeting::kRegions> regions{};
    shm::Welcome welcome;
  };
  struct Entry {
    // AT_FDCWD for the working directory.
    int fd;
    uint32_t mount;
    uint32_t reference;
    // If not 0, the file has lost these locks with its engine, and has no reference.
    uint32_t lost_locks = 0;
    shm::NodeId node = {};
    uint64_t volume_id = 0;
  };

  Mount* mounts() { return reinterpret_cast<Mount*>(this + 1); }
  Entry* entries() { return reinterpret_cast<Entry*>(mounts() + mount_count); }
  size_t bytes() { return AsWord(entries() + entry_count) - AsWord(this); }

  uint64_t magic = kMagic;
  uint32_t mount_count = 0;
  uint32_t entry_count = 0;
  // Or else how long LD_PRELOAD's entry was before the library was put at its end.
  long preload_bytes = kPreloadUntouched;
  std::array<HeirSession, kMaxMounts> sessions;
  NextProgram program;
  FarmLibraries libraries;
};

}  // namespace hand_over
}  // namespace evfs::posix
