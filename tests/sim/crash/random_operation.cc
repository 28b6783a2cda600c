#include <fcntl.h>

#include <array>
#include <cstdio>

#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/workload.h"

namespace evfs::crash {
namespace {

using How = Workload::How;

class Dice {
 public:
  Dice(std::minstd_rand& random, uint64_t max_file_bytes)
      : random_(random), max_file_bytes_(max_file_bytes) {}

  uint64_t Below(uint64_t limit) { return random_() % limit; }

  std::string Path() {
    static constexpr std::array kPaths{"a", "b", "c", "a", "b", "d", "e", "d/a", "d/e", "e/a"};
    return kPaths[Below(kPaths.size())];
  }

  // Mostly near the start or a cluster's edge, so that operations meet.
  uint64_t Offset() {
    const uint64_t edge = RoundDown(Below(max_file_bytes_), kClusterBytes);
    const uint64_t near = Below(8 * kPageBytes);
    switch (Below(4)) {
      case 0:
        return Below(max_file_bytes_);
      case 1:
        return near;
      case 2:
        return RoundDown(edge + near, kPageBytes);
      default:
        return edge - std::min(edge, near);
    }
  }

  size_t Length() {
    static constexpr std::array<size_t, 5> kLimits{64, 700, 3 * kPageBytes, 3 * kPageBytes,
                                                   kMaxPatternBytes};
    return 1 + Below(kLimits[Below(kLimits.size())]);
  }

 private:
  std::minstd_rand& random_;
  uint64_t max_file_bytes_;
};

void ChangeNames(Workload& workload, Dice& dice) {
  const std::string path = dice.Path();
  const std::string other = dice.Path();
  const uint64_t roll = dice.Below(20);
  if (roll < 7) return workload.Make(path);
  if (roll < 8) return workload.Make(path.back() >= 'd' ? path : "d", S_IFDIR | 0755);
  if (roll < 9) return workload.Make(path, path == "c" ? S_IFLNK | 0777 : S_IFREG | 0600);
  if (roll < 10) return workload.MakeThenName(path, dice.Length());
  if (roll < 11) return workload.Link(path, other);
  if (roll < 14) return workload.Remove(path);
  if (roll < 17) return workload.Rename(path, other);
  if (roll < 18)
    return workload.Rename(path, other, dice.Below(2) == 0 ? RENAME_EXCHANGE : RENAME_NOREPLACE);
  if (roll < 19) return workload.Chmod(path, dice.Below(0777));
  workload.SetXattr(path, std::string(dice.Below(3), 'x'));
}

void ChangeData(Workload& workload, Dice& dice, uint64_t max_file_bytes) {
  static constexpr std::array kModes{0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE,
                                     FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE};
  const std::string path = dice.Path();
  const uint64_t offset = dice.Offset();
  const size_t bytes = dice.Length();
  const uint64_t roll = dice.Below(24);
  if (roll < 9) return workload.Write(path, offset, bytes);
  if (roll < 14) return workload.Write(path, fs::Write::kAppend, bytes);
  if (roll < 16)
    return workload.Write(path, RoundDown(offset, kPageBytes), RoundUp(bytes, kPageBytes),
                          How::kDirect);
  if (roll < 17)
    return workload.Write(path, offset % 2 == 0 ? offset : fs::Write::kAppend, bytes, How::kDirect);
  if (roll < 18) return workload.Write(path, offset, bytes, How::kMapped);
  if (roll < 21) return workload.Truncate(path, offset);
  if (roll < 22) return workload.DropCache(path);
  const uint64_t length = dice.Below(2) == 0 ? bytes : 1 + dice.Below(max_file_bytes / 2);
  workload.Allocate(path, kModes[dice.Below(kModes.size())], {offset, offset + length});
}

}  // namespace

void DoRandomOperation(Workload& workload, std::minstd_rand& random, uint64_t max_file_bytes) {
  Dice dice(random, max_file_bytes);
  const uint64_t roll = dice.Below(200);
  if (roll < 36) return ChangeNames(workload, dice);
  if (roll < 150) return ChangeData(workload, dice, max_file_bytes);
  if (roll < 198) {
    const std::string path = dice.Path();
    return workload.Sync(path, dice.Below(2) == 0);
  }
  roll < 199 ? workload.SyncAll() : workload.WaitFiveSeconds();
}

}  // namespace evfs::crash
