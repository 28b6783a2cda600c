#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "evfs/fs/space/layout.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// Every file's Layout, and what they add up to. Owning poller only.
class Layouts {
 public:
  struct Totals {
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

  explicit Layouts(shm::View view) : view_(view) {}

  // The reference stays good.
  const Layout& operator[](uint32_t inode) { return At(inode); }
  Edit edit(uint32_t inode) { return {*this, inode}; }
  const Totals& totals() const { return totals_; }

 private:
  Layout& At(uint32_t inode) {
    if (inode >= layouts_.size()) layouts_.resize(inode + 1);
    return layouts_[inode];
  }

  shm::View view_;
  std::deque<Layout> layouts_;
  Totals totals_;
};

}  // namespace evfs::fs
