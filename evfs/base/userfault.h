// What mappings need of Linux 6.7, which is newer than the oldest headers that this builds with.
#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <cstdint>

namespace evfs {

inline constexpr int kUserfaultFlags = O_CLOEXEC | UFFD_USER_MODE_ONLY;
// A missing page raises SIGBUS, and the kernel itself lifts the protection of one that is stored
// to.
inline constexpr uint64_t kUserfaultFeatures =
    UFFD_FEATURE_SIGBUS | UFFD_FEATURE_MISSING_SHMEM | uint64_t{1} << 15;

// PAGEMAP_SCAN, on /proc/PID/pagemap.
struct PagemapScan {
  struct Found {
    uint64_t start;
    uint64_t end;
    uint64_t categories;
  };
  // Flags.
  static constexpr uint64_t kProtect = 1;
  static constexpr uint64_t kOnlyIfTracked = 2;
  // Categories.
  static constexpr uint64_t kTracked = 1;
  static constexpr uint64_t kWritten = 2;

  uint64_t size = sizeof(PagemapScan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  Found* found = nullptr;
  uint64_t max_found = 0;
  uint64_t max_pages = 0;
  uint64_t inverted = 0;
  uint64_t all_of = 0;
  uint64_t any_of = 0;
  uint64_t reported = 0;
};
inline constexpr unsigned long kPagemapScan = _IOWR('f', 16, PagemapScan);

}  // namespace evfs
