#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/fs/log/replay.h"
#include "evfs/fs/repair/segment_salvage.h"

namespace evfs::fs {

// Makes up an inode of this type, unless the number is in use or impossible.
bool MakeStandIn(Tree& tree, NodeId node, uint32_t type);

// Replays a log from which records may be missing, for fsck. A record that comes after a gap is the
// better witness, so what stands in its way is removed, and what it lacks is made up. All that may
// be wrong for it is noted in the Damage.
class Mender {
 public:
  Mender(Tree& tree, Replay& replay, Damage& damage)
      : tree_(tree), replay_(replay), damage_(damage) {}

  void ApplyAll(std::string_view records);
  void Apply(const Remnant& remnant);
  void NoteGap();
  // After the last record.
  void Finish();

 private:
  using Name = std::pair<uint32_t, std::string>;

  template <typename Body>
  Status Mend(const Body& body, std::string_view tail);
  Status Mend(const InodeRecord& record, std::string_view target);
  Status Mend(const FreeRecord& record, std::string_view tail);
  Status Mend(const LinkRecord& record, std::string_view name);
  Status Mend(const UnlinkRecord& record, std::string_view name);
  Status Mend(const RenameRecord& record, std::string_view names);

  void Require(uint32_t number, uint32_t type);
  void Doubt(uint32_t number);
  void Index(const Name& name);
  void Loosen(const Name& name, uint32_t number);
  // Gives the inode that had the name, or 0.
  uint32_t Remove(const Name& name);
  void Unname(uint32_t number);
  Status Destroy(uint32_t number);
  void PlaceGaps(const LinkRecord& next);

  Tree& tree_;
  Replay& replay_;
  Damage& damage_;
  // At least the names of each inode: the loose ones, and from the first gap on, all.
  std::multimap<uint32_t, Name> names_;

  // A snapshot is in order, so a gap in it can touch only the inodes between its neighbours. That
  // a gap lay in the snapshot shows when one of the snapshot's names follows.
  uint32_t last_inode_ = 0;
  uint32_t last_directory_ = 0;
  bool in_gap_ = false;
  bool gap_unplaced_ = false;
  std::vector<Range> skipped_inodes_;
  // Any other gap can touch all but these.
  std::set<uint32_t> made_since_gap_;
};

}  // namespace evfs::fs
