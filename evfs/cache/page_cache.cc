#include "evfs/cache/page_cache.h"

#include <algorithm>

#include "evfs/base/log.h"

namespace evfs {
namespace {

bool IsHeld(PageCache::State state) {
  return state != PageCache::State::kFree && state != PageCache::State::kClean;
}

}  // namespace

void PageCache::SetState(FrameId frame, State state) {
  const State old = std::exchange(pages_[frame].state, state);
  if (pages_[frame].trial != Page::Trial::kNone && state != State::kClean) LeaveTrials(frame);
  used_ += (state != State::kFree) - (old != State::kFree);
  dirty_ += (state == State::kDirty) - (old == State::kDirty);
  held_ += IsHeld(state) - IsHeld(old);
}

FrameId PageCache::TakeFrame() {
  ++frames_taken_;
  if (free_list_ == 0) {
    if (const FrameId frame = share_.TakeNeverUsed(); frame != 0) return frame;
    ++evictions_;
    Evict();
  }
  const FrameId frame = std::exchange(free_list_, pages_[free_list_].next);
  pages_[frame] = {};
  return frame;
}

bool PageCache::EvictIfCold(FrameId frame, bool even_if_touched) {
  if (state(frame) != State::kClean) return false;
  if (commons_->touched(frame) != 0 && !even_if_touched) {
    commons_->touched(frame) = 0;
    return false;
  }
  ++counters_.pages_evicted;
  Drop(frame);
  return true;
}

void PageCache::JoinTrials(FrameId frame, Page::Trial trial) {
  Page& page = pages_[frame];
  page.trial = trial;
  page.older = std::exchange(newest_trial_, frame);
  page.newer = 0;
  (page.older != 0 ? pages_[page.older].newer : oldest_trial_) = frame;
  ++trials_;
}

void PageCache::LeaveTrials(FrameId frame) {
  Page& page = pages_[frame];
  page.trial = Page::Trial::kNone;
  (page.older != 0 ? pages_[page.older].newer : oldest_trial_) = page.newer;
  (page.newer != 0 ? pages_[page.newer].older : newest_trial_) = page.older;
  --trials_;
}

void PageCache::PutOnTrial(FrameId frame) {
  if (history_.WasNear(view_.frame(frame).inode, page_number(frame), view_.geometry().frames))
    return;
  commons_->touched(frame) = 0;
  JoinTrials(frame, Page::Trial::kFirst);
}

// One that was read ahead, and whose reader has yet to come, gets a second trial.
bool PageCache::EvictFromTrials() {
  while (trials_ > capacity() / 8) {
    const FrameId frame = oldest_trial_;
    const bool first = pages_[frame].trial == Page::Trial::kFirst;
    const uint8_t reads = commons_->touched(frame);
    LeaveTrials(frame);
    if (reads == 0 && first) {
      JoinTrials(frame, Page::Trial::kSecond);
    } else if (reads <= 1 && state(frame) == State::kClean) {
      history_.NoteEvicted(view_.frame(frame).inode, page_number(frame));
      return EvictIfCold(frame, true);
    }
  }
  return false;
}

// Second chance. Programs can set the marks again at any time, so after one lap they are ignored.
void PageCache::Evict() {
  EVFS_CHECK(held_ < capacity());
  if (EvictFromTrials()) return;
  for (uint32_t steps = 0; !EvictIfCold(share_.Advance(), steps >= capacity());) ++steps;
}

FrameLot PageCache::GiveUpFrames(uint32_t max_frames, std::optional<uint64_t> until_hand) {
  const uint32_t least = view_.geometry().frames / view_.sharding().pollers() / 8;
  const uint32_t kept = std::max({FrameShare::kMinFrames, least, 2 * held_});
  const uint32_t most = std::min(max_frames, capacity() - std::min(capacity(), kept));
  refused_ |= most == 0 && !until_hand;
  FrameLot lot;
  const auto give_up_free = [&] {
    share_.Remove(lot.used.emplace_back(std::exchange(free_list_, pages_[free_list_].next)));
  };

  // It keeps enough not to have to ask for them back at once.
  if (capacity() - used_ >= 2 * max_frames) {
    while (free_list_ != 0 && lot.used.size() < most) give_up_free();
    lot.never_used = share_.RemoveNeverUsed(most - lot.used.size());
    return lot;
  }
  if (until_hand) share_.SkipLaps(*until_hand);
  const uint64_t max_steps = until_hand ? 4 * max_frames : 2 * uint64_t{capacity()};
  for (uint64_t steps = 0; steps < max_steps && lot.used.size() < most; ++steps) {
    if (used_ == 0 || share_.hand() >= until_hand.value_or(UINT64_MAX)) break;
    if (EvictIfCold(share_.Advance(), !until_hand && steps >= capacity())) give_up_free();
  }
  return lot;
}

void PageCache::AddFrames(const FrameLot& lot) {
  share_.Add(lot);
  for (const FrameId frame : lot.used) pages_[frame].next = std::exchange(free_list_, frame);
  room_.WakeAll();
}

void PageCache::Link(FrameId frame, uint32_t inode, uint32_t page) {
  shm::Frame& shared = view_.frame(frame);
  shm::Cell<FrameId>& bucket = index_.bucket(inode, page);
  shared.inode = inode;
  shared.page = page;
  shared.next_in_bucket = bucket;
  bucket = frame;

  const uint32_t index = view_.sharding().IndexOf(inode);
  if (index >= by_inode_.size()) by_inode_.resize(index + 1);
  Resident& resident = by_inode_[index];
  pages_[frame].previous = 0;
  pages_[frame].next = resident.first;
  if (resident.first != 0) pages_[resident.first].previous = frame;
  resident.first = frame;
  ++resident.count;
}

void PageCache::Unlink(FrameId frame) {
  shm::Frame& shared = view_.frame(frame);
  const uint32_t inode = shared.inode;
  shm::Cell<FrameId>* link = &index_.bucket(inode, shared.page);
  while (*link != frame) link = &view_.frame(*link).next_in_bucket;
  *link = shared.next_in_bucket;
  if (state(frame) != State::kFilling) shared.version.BeginChange();
  shared.inode = 0;
  shared.version.EndChange();

  const Page& gone = pages_[frame];
  (gone.previous != 0 ? pages_[gone.previous].next : ResidentOf(inode).first) = gone.next;
  if (gone.next != 0) pages_[gone.next].previous = gone.previous;
  --ResidentOf(inode).count;
}

FrameId PageCache::BeginFill(uint32_t inode, uint32_t page) {
  const FrameId frame = TakeFrame();
  view_.frame(frame).version.BeginChange();
  Link(frame, inode, page);
  SetState(frame, State::kFilling);
  commons_->touched(frame) = 1;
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
  std::byte* const start = bytes(frame) + offset_bytes;
  std::memset(bytes(frame), 0, offset_bytes);
  std::memset(start + data.size(), 0, kPageBytes - offset_bytes - data.size());
  std::memcpy(start, data.data(), data.size());
  EndFill(frame);
  return frame;
}

void PageCache::ZeroFrom(FrameId frame, size_t offset_bytes) {
  const shm::Version::Change change(view_.frame(frame).version);
  std::memset(bytes(frame) + offset_bytes, 0, kPageBytes - offset_bytes);
}

void PageCache::DropAll(std::vector<FrameId> frames) {
  std::ranges::sort(frames, std::greater());
  for (const FrameId frame : frames) Drop(frame);
}

std::vector<FrameId> PageCache::FramesOf(uint32_t inode, uint32_t first, uint32_t end) const {
  std::vector<FrameId> frames;
  const uint32_t index = view_.sharding().IndexOf(inode);
  if (index >= by_inode_.size() || first >= end) return frames;
  if (end - first < by_inode_[index].count) {
    for (uint32_t page = first; page < end; ++page) {
      if (const FrameId frame = Find(inode, page); frame != 0) frames.push_back(frame);
    }
    return frames;
  }
  for (FrameId frame = by_inode_[index].first; frame != 0; frame = pages_[frame].next) {
    if (page_number(frame) >= first && page_number(frame) < end) frames.push_back(frame);
  }
  return frames;
}

}  // namespace evfs
