#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "evfs/base/huge_pages.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

using shm::EntryRef;

// The names in the view: their arena, the hash index and each directory's ring. It knows nothing of
// what a name means. First poller only; change it inside a Change of ViewHeader::names.
class NameIndex {
 public:
  // A directory's positions stay below this.
  static constexpr uint32_t kEndPosition = 1U << 31;

  // For adding, removing or redirecting names with these hashes, which lookups then see at once.
  class [[nodiscard]] Change {
   public:
    Change(NameIndex& index, uint32_t hash, uint32_t other_hash);
    Change(NameIndex& index, uint32_t hash) : Change(index, hash, hash) {}

   private:
    const shm::Version::Change all_;
    std::optional<shm::Version::Change> first_;
    std::optional<shm::Version::Change> second_;
  };

  explicit NameIndex(shm::View view);

  EntryRef Find(uint32_t directory, std::string_view name) const {
    return view_.FindEntry(directory, name);
  }

  // Whether new text can be stored. Operations stop at half of the arena, so that a replay, whose
  // free lists differ, has room for whatever they made.
  bool HasRoom(size_t text_bytes, bool replaying) const;
  bool HasRoomForLongest(uint64_t names) const;

  // For a replay, in which waits for memory would take half the time. It makes buckets for that
  // many names while they are empty, and fetches the one of a name that is about to come.
  void Expect(uint64_t entries, uint32_t directory, std::string_view name);

  // The name must be new, and there must be room.
  EntryRef Add(uint32_t directory, std::string_view name, uint32_t inode);
  void Remove(EntryRef ref);

  // Text that is in no directory.
  EntryRef Store(std::string_view text);
  void Discard(EntryRef ref);

  // From the oldest name to the newest, and back. 0 at the end.
  EntryRef Oldest(uint32_t directory) const { return view_.inode(directory).first_child; }
  EntryRef Newer(EntryRef ref) const;
  EntryRef Newest(uint32_t directory) const;

  uint64_t entries() const { return entries_; }
  uint64_t text_bytes() const { return text_bytes_; }

 private:
  void PutInBucket(EntryRef ref);
  void SplitBucket();
  void Grow(uint64_t entries);
  uint32_t NextPosition(uint32_t directory);

  shm::View view_;
  // By size in units, linked through `next_sibling`.
  std::vector<EntryRef> free_lists_;
  EntryRef end_ = 1;
  HugePageTrail huge_pages_{&view_.entry(0)};
  HugePageTrail bucket_pages_{&view_.name_bucket(0)};
  // The hashes of the latest expected names. The oldest one's bucket has arrived by now.
  std::array<uint32_t, 8> expected_{};
  uint32_t expected_count_ = 0;
  uint64_t entries_ = 0;
  uint64_t text_bytes_ = 0;
};

}  // namespace evfs::fs
