#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/layout.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// The Layout of each of a shard's files, and what they add up to.
class Layouts {
 public:
  struct Totals {
    // A difference wraps round, so adding it gives the right sum.
    Totals operator+(const Totals& other) const {
      return {head_pages + other.head_pages, used_clusters + other.used_clusters,
              charged_clusters + other.charged_clusters};
    }
    Totals operator-(const Totals& other) const {
      return {head_pages - other.head_pages, used_clusters - other.used_clusters,
              charged_clusters - other.charged_clusters};
    }
    friend bool operator==(const Totals&, const Totals&) = default;

    uint64_t head_pages = 0;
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
      const uint64_t pages =
          layout_.backed_head_pages() + layout_.clusters().size() * kClusterPages;
      all_.view_.inode(inode_).backed_pages = std::min<uint64_t>(pages, UINT32_MAX);
    }

    Layout* operator->() const { return &layout_; }

   private:
    void Count(int64_t sign) {
      all_.totals_.head_pages += sign * layout_.backed_head_pages();
      all_.totals_.used_clusters += sign * layout_.clusters().size();
      all_.totals_.charged_clusters += sign * layout_.charged_clusters();
    }

    Layouts& all_;
    uint32_t inode_;
    Layout& layout_;
  };

  Layouts(shm::View view, PollerId owner) : view_(view), owner_(owner) {}

  // The reference stays good.
  const Layout& operator[](uint32_t inode) { return At(inode); }
  Edit edit(uint32_t inode) { return {*this, inode}; }
  const Totals& totals() const { return totals_; }

  // Adds the records of all to a snapshot.
  void Describe(CheckpointPart& part) const;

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
};

}  // namespace evfs::fs
