#include "evfs/cache/page_cache.h"

#include <sys/mman.h>

#include <algorithm>

#include "evfs/base/huge_pages.h"
#include "evfs/base/log.h"

namespace evfs {
namespace {

// One system call for this many new frames costs far less than a fault for each.
constexpr uint32_t kPopulateFrames = 32;

bool IsHeld(PageCache::State state) {
  return state != PageCache::State::kFree && state != PageCache::State::kClean;
}

}  // namespace

PageCache::PageCache(shm::View view, shm::Commons* commons, Counters& counters)
    : view_(view), commons_(commons), counters_(counters) {}

void PageCache::SetState(FrameId frame, State state) {
  const State old = std::exchange(pages_[frame].state, state);
  used_ += (state != State::kFree) - (old != State::kFree);
  dirty_ += (state == State::kDirty) - (old == State::kDirty);
  held_ += IsHeld(state) - IsHeld(old);
}

void PageCache::Populate() {
  constexpr uint32_t kHugeFrames = kHugePageBytes / kPageBytes;
  constexpr uint32_t kRetryFrames = 128 * kHugeFrames;
  std::byte* const start = bytes(populated_ + 1);
  const uint32_t left = capacity() - populated_;
  if (populated_ % kHugeFrames == 0 && populated_ >= next_huge_ && left >= kHugeFrames) {
    *start = {};
    if (MakeHugePage(start)) {
      populated_ += kHugeFrames;
      return;
    }
    next_huge_ = populated_ + kRetryFrames;
  }
  const uint32_t frames = std::min(kPopulateFrames, left);
  // An engine that is hardly used stays small, and starts fast.
  if (populated_ != 0) madvise(start, frames * kPageBytes, MADV_POPULATE_WRITE);
  populated_ += frames;
}

FrameId PageCache::TakeFrame() {
  if (free_list_ == 0 && pages_.size() <= capacity()) {
    const auto frame = static_cast<FrameId>(pages_.size());
    if (frame > populated_) Populate();
    pages_.emplace_back();
    return frame;
  }
  if (free_list_ == 0) Evict();
  const FrameId frame = std::exchange(free_list_, pages_[free_list_].next);
  pages_[frame] = {};
  return frame;
}

// Second chance. Programs can set the marks again at any time, so after one turn they are ignored.
void PageCache::Evict() {
  EVFS_CHECK(held_ < capacity());
  for (uint32_t steps = 0;; ++steps) {
    clock_hand_ = clock_hand_ % capacity() + 1;
    if (state(clock_hand_) != State::kClean) continue;
    if (commons_->touched(clock_hand_) == 0 || steps >= capacity()) break;
    commons_->touched(clock_hand_) = 0;
  }
  ++counters_.pages_evicted;
  Drop(clock_hand_);
}

void PageCache::Link(FrameId frame, uint32_t inode, uint32_t page) {
  shm::Frame& shared = view_.frame(frame);
  shm::Cell<FrameId>& bucket = view_.page_bucket(inode, page);
  shared.inode = inode;
  shared.page = page;
  shared.next_in_bucket = bucket;
  bucket = frame;

  if (inode >= by_inode_.size()) by_inode_.resize(inode + 1);
  Resident& resident = by_inode_[inode];
  pages_[frame].previous = 0;
  pages_[frame].next = resident.first;
  pages_[resident.first].previous = frame;
  resident.first = frame;
  ++resident.count;
}

void PageCache::Unlink(FrameId frame) {
  shm::Frame& shared = view_.frame(frame);
  const uint32_t inode = shared.inode;
  shm::Cell<FrameId>* link = &view_.page_bucket(inode, shared.page);
  while (*link != frame) link = &view_.frame(*link).next_in_bucket;
  *link = shared.next_in_bucket;
  if (state(frame) != State::kFilling) shared.version.BeginChange();
  shared.inode = 0;
  shared.version.EndChange();

  const Page& gone = pages_[frame];
  (gone.previous != 0 ? pages_[gone.previous].next : by_inode_[inode].first) = gone.next;
  pages_[gone.next].previous = gone.previous;
  --by_inode_[inode].count;
}

FrameId PageCache::BeginFill(uint32_t inode, uint32_t page) {
  const FrameId frame = TakeFrame();
  view_.frame(frame).version.BeginChange();
  Link(frame, inode, page);
  SetState(frame, State::kFilling);
  Touch(frame);
  return frame;
}

void PageCache::EndFill(FrameId frame) {
  view_.frame(frame).version.EndChange();
  SetState(frame, State::kClean);
}

FrameId PageCache::Supersede(FrameId frame) {
  const uint32_t inode = view_.frame(frame).inode;
  Unlink(frame);
  SetState(frame, State::kSuperseded);
  const FrameId copy = BeginFill(inode, page_number(frame));
  std::memcpy(bytes(copy), bytes(frame), kPageBytes);
  EndFill(copy);
  return copy;
}

void PageCache::Drop(FrameId frame) {
  if (state(frame) != State::kSuperseded) Unlink(frame);
  SetState(frame, State::kFree);
  pages_[frame].next = std::exchange(free_list_, frame);
}

FrameId PageCache::StoreNew(uint32_t inode, uint32_t page, size_t offset_bytes,
                            std::span<const std::byte> data) {
  const FrameId frame = BeginFill(inode, page);
  std::byte* const place = bytes(frame) + offset_bytes;
  std::memset(bytes(frame), 0, offset_bytes);
  std::memset(place + data.size(), 0, kPageBytes - offset_bytes - data.size());
  if (JoinsBatch(frame, data)) {
    crew_->Add(frame, place, data);
    pages_[batch_.emplace_back(frame)].in_batch = true;
    SetState(frame, State::kClean);
  } else {
    std::memcpy(place, data.data(), data.size());
    EndFill(frame);
  }
  return frame;
}

void PageCache::AddToBatch(FrameId frame, size_t offset_bytes, std::span<const std::byte> data) {
  crew_->Add(frame, bytes(frame) + offset_bytes, data);
  if (pages_[frame].in_batch) return;
  view_.frame(frame).version.BeginChange();
  pages_[batch_.emplace_back(frame)].in_batch = true;
}

void PageCache::EndBatch() {
  if (!batch_.empty()) crew_->Run();
  for (const FrameId frame : batch_) {
    pages_[frame].in_batch = false;
    view_.frame(frame).version.EndChange();
  }
  batch_.clear();
  crew_ = nullptr;
}

void PageCache::ZeroFrom(FrameId frame, size_t offset_bytes) {
  const shm::Version::Change change(view_.frame(frame).version);
  std::memset(bytes(frame) + offset_bytes, 0, kPageBytes - offset_bytes);
}

std::vector<FrameId> PageCache::FramesOf(uint32_t inode, uint32_t first, uint32_t end) const {
  std::vector<FrameId> frames;
  if (inode >= by_inode_.size() || first >= end) return frames;
  if (end - first < by_inode_[inode].count) {
    for (uint32_t page = first; page < end; ++page) {
      if (const FrameId frame = Find(inode, page); frame != 0) frames.push_back(frame);
    }
    return frames;
  }
  for (FrameId frame = by_inode_[inode].first; frame != 0; frame = pages_[frame].next) {
    if (page_number(frame) >= first && page_number(frame) < end) frames.push_back(frame);
  }
  return frames;
}

}  // namespace evfs
