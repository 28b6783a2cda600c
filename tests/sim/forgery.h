// Volumes whose checksums are right and whose records are not.
#pragma once

#include <string>
#include <string_view>

#include "tests/sim/sim_engine.h"

namespace evfs {

// Makes copies of a stopped volume, whose checkpoint is short, with other records.
class Forger {
 public:
  enum class Where : uint8_t { kJournal, kAfterSnapshot, kForSnapshot };
  enum class Flaw : uint8_t {
    kNone,
    // The segment's checksum is wrong.
    kChecksum,
    // A blank page stands before the segment.
    kGapBefore,
    // The segment's first page is blank.
    kFirstPage,
  };

  explicit Forger(SimImage image);

  SimImage Forge(std::string_view records, Where where = Where::kJournal,
                 Flaw flaw = Flaw::kNone) const;

 private:
  SimImage image_;
  fs::LogLocation location_;
  // Where the blobs start on the device.
  uint64_t journal_bytes_ = 0;
  uint64_t checkpoint_bytes_ = 0;
};

// Empty if the volume, however damaged, is handled as promised: a mount gives an error or serves
// it, fsck agrees with the mount, and what a repair leaves is sound. Else what went wrong.
std::string JudgeDamaged(const SimImage& image);
// The part of that which writes nothing, and is much quicker.
std::string JudgeUnchanged(const SimImage& image);

}  // namespace evfs
