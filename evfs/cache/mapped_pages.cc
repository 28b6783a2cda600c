#include "evfs/cache/mapped_pages.h"

#include <sys/mman.h>

#include <algorithm>

namespace evfs {
namespace {

// Frames move in lots, since freeing their memory interrupts every processor.
uint32_t LotFrames(uint32_t share) { return std::clamp(share / 32, 16U, 512U); }

}  // namespace

void MappedPages::Add(const Run& run) {
  for (uint64_t at = run.range.begin; at < run.range.end; at += kPageBytes) {
    view_.mapped_count(run.node.inode, at / kPageBytes) += 1;
  }
  count_ += run.range.size() / kPageBytes;
  Queue(run);
}

void MappedPages::Remove(const Run& run) {
  // Pairs with the fence in Reader::AnyMapped(): the cache has what was stored to these pages.
  std::atomic_thread_fence(std::memory_order_release);
  for (uint64_t at = run.range.begin; at < run.range.end; at += kPageBytes) {
    view_.mapped_count(run.node.inode, at / kPageBytes) -= 1;
  }
  count_ -= run.range.size() / kPageBytes;
}

void MappedPages::Queue(Run run) {
  if (!queue_.empty() && queue_.back().node == run.node &&
      queue_.back().range.end == run.range.begin && run.range.begin % kMaxRunBytes != 0) {
    run.range.begin = queue_.back().range.begin;
    queue_.pop_back();
  }
  for (uint64_t at = run.range.begin; at < run.range.end; at = queue_.back().range.end) {
    queue_.push_back({run.node, {at, std::min(run.range.end, RoundUp(at + 1, kMaxRunBytes))}});
  }
}

std::optional<MappedPages::Run> MappedPages::TakeOldest() {
  if (queue_.empty()) return std::nullopt;
  const Run oldest = queue_.front();
  queue_.pop_front();
  return oldest;
}

void MappedPages::Requeue() {
  queue_.insert(queue_.end(), aside_.begin(), aside_.end());
  aside_.clear();
}

void MappedPages::Keep(Range frames) {
  if (frames.size() == 0) return;
  if (!frames_pinned_) {
    madvise(view_.frame_bytes(frames.begin), frames.size() * kPageBytes, MADV_REMOVE);
  }
  frames_.Add(frames);
  borrowed_ += frames.size();
}

bool MappedPages::TryFit(uint64_t pages) {
  if (borrowed_ == 0) evictions_seen_ = cache_.evictions();
  while (count_ + pages > borrowed_) {
    const FrameLot lot = cache_.GiveUpFrames(LotFrames(share()), std::nullopt);
    if (lot.used.empty() && lot.never_used.size() == 0) return false;
    RangeSet used;
    for (const FrameId frame : lot.used) used.Add({frame, uint64_t{frame} + 1});
    for (const Range& frames : used.Within(kEverything)) Keep(frames);
    Keep(lot.never_used);
  }
  return true;
}

void MappedPages::GiveBack() {
  const uint64_t slack = count_ == 0 ? 0 : LotFrames(share());
  while (borrowed_ > count_ + 2 * slack) {
    Range frames = *frames_.First(kEverything);
    frames.end = std::min(frames.end, frames.begin + borrowed_ - count_ - slack);
    frames_.Remove(frames);
    borrowed_ -= frames.size();
    cache_.AddFrames({frames, {}});
  }
}

// A mapped page lasts this many times as long as an unused frame, since it may be in use.
uint64_t MappedPages::TakeOverdue() {
  constexpr uint64_t kLifetimes = 4;
  const uint64_t overdue = (cache_.evictions() - evictions_seen_) * count_ / share() / kLifetimes;
  if (overdue < kMaxRunBytes / kPageBytes) return 0;
  evictions_seen_ = cache_.evictions();
  return overdue;
}

}  // namespace evfs
