#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "evfs/base/range_set.h"
#include "evfs/cache/page_cache.h"

namespace evfs {

// The pages that one poller has filled into memfds on demand. For each it borrows a frame of the
// cache and frees that frame's memory, so the two together stay within the cache's size. Nothing
// says which of them programs use, so they go in the order they came.
class MappedPages {
 public:
  // Whole pages that were filled together. Some may have gone since.
  struct Run {
    shm::NodeId node;
    Range range;
  };
  static constexpr uint64_t kMaxRunBytes = 256 * kKiB;

  // If `frames_pinned`, a device reaches the frames' memory, which must then stay.
  MappedPages(shm::View view, PageCache& cache, bool frames_pinned)
      : view_(view), cache_(cache), frames_pinned_(frames_pinned) {}

  void Add(const Run& run);
  void Remove(const Run& run);

  uint64_t count() const { return count_; }
  uint32_t borrowed() const { return borrowed_; }
  // The poller's whole share of the cache.
  uint32_t share() const { return borrowed_ + cache_.capacity(); }
  bool paging() const { return view_.header().paging; }
  // Borrows until this many more fit. False if the cache cannot spare them.
  bool TryFit(uint64_t pages);
  // Gives back the frames that it no longer needs.
  void GiveBack();
  // How many pages should go because the cache has evicted its own since the last call.
  uint64_t TakeOverdue();

  std::optional<Run> TakeOldest();
  // For one that could not go. It comes up again after Requeue().
  void SetAside(const Run& run) { aside_.push_back(run); }
  void Requeue();
  // Whether most runs are of pages that have gone. Then clear them, and queue what is left.
  bool mostly_stale() const { return queue_.size() > 2 * count_ + 1024; }
  void ClearQueue() { queue_.clear(); }
  void Queue(Run run);

 private:
  void Keep(Range frames);

  shm::View view_;
  PageCache& cache_;
  const bool frames_pinned_;
  uint64_t count_ = 0;
  std::deque<Run> queue_;
  std::deque<Run> aside_;
  RangeSet frames_;
  uint32_t borrowed_ = 0;
  uint64_t evictions_seen_ = 0;
};

}  // namespace evfs
