#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/mirror_label.h"

namespace evfs {

// Which members of a mirror are in use, what each is known to have, and the labels that keep that
// through a crash. First poller only.
class MirrorMembers {
 public:
  explicit MirrorMembers(std::vector<MirrorMember> members)
      : members_(std::move(members)), standing_(members_.size()) {}

  size_t size() const { return members_.size(); }
  Device& operator[](size_t index) const { return *members_[index].device; }
  // That of the smallest, as far as the regions of the latest Survey() reach.
  uint64_t size_bytes() const;

  // Reads the labels and judges the members. It writes nothing.
  Task<Status> Survey(const AgeReader& read_age, bool formatting);
  // Once they are claimed, and before any write.
  Task<Status> Begin();

  // The member that has everything, until it fails and another that has takes its place.
  size_t source() const { return source_; }
  bool InUse(size_t index) const { return !standing_[index].dropped; }
  bool Has(size_t index, Range range) const;
  // The lowest region that some member in use may lack.
  std::optional<Range> NextToCopy() const;
  void NoteCopied(Range region);
  std::string warning() const;

  // Runs `step` on each member in use, side by side, and drops those that fail if others are left
  // that have everything.
  Task<Status> OnEach(const std::function<Task<Status>(size_t index)>& step);
  // Gives `failure` if the mirror cannot do without the member.
  Status Drop(size_t index, const Status& failure);

  // Whether the members' labels warn of writes there. If not, call Flush() with it first.
  bool IsUnsure(Range range) const;
  void NoteWrite(Range range);
  // Makes a new label durable, with all writes that have finished. `writing` is where writes are in
  // flight or about to be.
  Task<Status> Flush(const std::function<std::vector<Range>()>& writing);
  // The same with no write in flight, after which the labels warn of none.
  Task<Status> MarkClean();

 private:
  struct Standing {
    bool dropped = false;
    MirrorRegions lacks;
    // Regions have been copied to it since the last label.
    bool copied = false;
    // Its label, and the one before.
    PageBuffer page{kPageBytes};
  };

  void Mark(MirrorRegions& regions, Range range) const;
  Task<Status> Stamp(size_t index, MirrorLabel label);
  Task<Status> StampAll();

  std::vector<MirrorMember> members_;
  std::vector<Standing> standing_;
  size_t source_ = 0;
  // The latest that was written.
  MirrorLabel label_;
  // The regions that the durable labels warn of, and that the next will too.
  MirrorRegions warned_;
  // Written to since the regions were last aged, and in the period before.
  MirrorRegions written_;
  MirrorRegions written_before_;
  bool must_fork_ = false;
  Mutex stamping_;
};

}  // namespace evfs
