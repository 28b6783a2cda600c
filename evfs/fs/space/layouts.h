#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <set>

#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/layout.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// At least what the records of so many packed pages and slots take in a snapshot.
constexpr uint64_t LayoutBytes(uint64_t packed_pages, uint64_t slots) {
  return packed_pages * (sizeof(RecordHeader) + sizeof(PackedRecord)) +
         slots * (sizeof(RecordHeader) + sizeof(ClusterRecord));
}

// The Layout of each of a shard's files, and what they add up to.
class Layouts {
 public:
  struct Totals {
    // A difference wraps round, so adding it gives the right sum.
    Totals operator+(const Totals& other) const {
      return {packed_pages + other.packed_pages, used_clusters + other.used_clusters,
              charged_clusters + other.charged_clusters};
    }
    Totals operator-(const Totals& other) const {
      return {packed_pages - other.packed_pages, used_clusters - other.used_clusters,
              charged_clusters - other.charged_clusters};
    }
    friend bool operator==(const Totals&, const Totals&) = default;

    uint64_t packed_pages = 0;
    uint64_t used_clusters = 0;
    uint64_t charged_clusters = 0;
  };

  // The way to change a Layout. Not across a suspension.
  class [[nodiscard]] Edit {
   public:
    Edit(Layouts& all, uint32_t inode) : all_(all), inode_(inode), layout_(all.At(inode)) {
      Count(-1);
    }
    Edit(const Edit&) = delete;
    ~Edit() {
      Count(1);
      if (layout_.has_slack() != had_slack_) {
        had_slack_ ? void(all_.with_slack_.erase(inode_)) : void(all_.with_slack_.insert(inode_));
      }
      const uint64_t pages =
          layout_.packed_pages() + uint64_t{layout_.used_slots()} * kClusterPages;
      all_.view_.inode(inode_).backed_pages = std::min<uint64_t>(pages, UINT32_MAX);
    }

    Layout* operator->() const { return &layout_; }

   private:
    void Count(int64_t sign) {
      all_.totals_.packed_pages += sign * layout_.packed_pages();
      all_.totals_.used_clusters += sign * layout_.used_slots();
      all_.totals_.charged_clusters += sign * layout_.charged_clusters();
    }

    Layouts& all_;
    uint32_t inode_;
    Layout& layout_;
    const bool had_slack_ = layout_.has_slack();
  };

  Layouts(shm::View view, PollerId owner) : view_(view), owner_(owner) {}

  // The reference stays good.
  const Layout& operator[](uint32_t inode) { return At(inode); }
  Edit edit(uint32_t inode) { return {*this, inode}; }
  const Totals& totals() const { return totals_; }
  // The files whose blobs are larger than they need be.
  const std::set<uint32_t>& with_slack() const { return with_slack_; }

  // A slice of the records of all, for a snapshot.
  LayoutPart Describe(ClusterId from) const;

  // The files of the shard lie below this index.
  uint32_t end_index() const { return layouts_.size(); }
  uint32_t InodeAt(uint32_t index) const { return view_.sharding().InodeAt(owner_, index); }

 private:
  Layout& At(uint32_t inode) {
    const uint32_t index = view_.sharding().IndexOf(inode);
    if (index >= layouts_.size()) layouts_.resize(index + 1);
    return layouts_[index];
  }

  shm::View view_;
  PollerId owner_;
  std::deque<Layout> layouts_;
  Totals totals_;
  std::set<uint32_t> with_slack_;
};

}  // namespace evfs::fs
