#include "evfs/cache/frame_share.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "evfs/base/huge_pages.h"

namespace evfs {
namespace {

constexpr uint32_t kWordBits = 64;
constexpr uint32_t kHugeFrames = kHugePageBytes / kPageBytes;
// One system call for this many new frames costs far less than a fault for each.
constexpr uint32_t kPopulateFrames = 32;

}  // namespace

FrameShare::FrameShare(shm::View view, PollerId poller) : view_(view) {
  const uint32_t frames = view.geometry().frames;
  const uint32_t pollers = view.sharding().pollers();
  uint32_t each = frames / pollers;
  if (each >= 2 * kHugeFrames) each = RoundDown(each, kHugeFrames);
  const uint32_t first = 1 + poller * each;
  Add({{first, poller + 1 == pollers ? frames + 1 : first + each}, {}});
}

void FrameShare::Populate(Range frames) {
  constexpr uint32_t kRetryFrames = 128 * kHugeFrames;
  std::byte* const start = view_.frame_bytes(frames.begin);
  ready_ = std::min<uint64_t>(kPopulateFrames, frames.size());
  if ((frames.begin - 1) % kHugeFrames == 0 && populated_ >= next_huge_ &&
      frames.size() >= kHugeFrames) {
    *start = {};
    if (MakeHugePage(start)) {
      ready_ = kHugeFrames;
    } else {
      next_huge_ = populated_ + kRetryFrames;
    }
  }
  // An engine that is hardly used stays small, and starts fast.
  if (populated_ != 0 && ready_ != kHugeFrames) {
    madvise(start, ready_ * kPageBytes, MADV_POPULATE_WRITE);
  }
  populated_ += ready_;
}

void FrameShare::MarkUsed(FrameId frame) {
  if (frame / kWordBits >= used_.size()) used_.resize(frame / kWordBits + 1);
  used_[frame / kWordBits] |= uint64_t{1} << frame % kWordBits;
}

FrameId FrameShare::TakeNeverUsed() {
  if (never_used_.empty()) return 0;
  Range& frames = never_used_.front();
  if (ready_ == 0) Populate(frames);
  --ready_;
  const auto frame = static_cast<FrameId>(frames.begin++);
  if (frames.size() == 0) {
    never_used_.pop_front();
    ready_ = 0;
  }
  MarkUsed(frame);
  return frame;
}

FrameId FrameShare::Advance() {
  for (uint64_t next = at_ + 1;; next = RoundDown(next, kWordBits) + kWordBits) {
    if (next / kWordBits >= used_.size()) {
      ++laps_;
      next = 0;
    }
    const uint64_t ahead = used_[next / kWordBits] >> next % kWordBits;
    if (ahead != 0) return at_ = next + std::countr_zero(ahead);
  }
}

void FrameShare::SkipLaps(uint64_t hand) {
  if (hand > this->hand()) laps_ += (hand - this->hand()) / view_.geometry().frames;
}

Range FrameShare::RemoveNeverUsed(uint32_t max_frames) {
  if (never_used_.empty()) return {};
  Range& frames = never_used_.back();
  const Range removed{frames.end - std::min<uint64_t>(max_frames, frames.size()), frames.end};
  frames.end = removed.begin;
  if (frames.size() == 0) never_used_.pop_back();
  if (never_used_.empty()) ready_ = 0;
  size_ -= removed.size();
  return removed;
}

void FrameShare::Remove(FrameId frame) {
  used_[frame / kWordBits] &= ~(uint64_t{1} << frame % kWordBits);
  --size_;
}

void FrameShare::Add(const FrameLot& lot) {
  if (lot.never_used.size() != 0) never_used_.push_back(lot.never_used);
  for (const FrameId frame : lot.used) MarkUsed(frame);
  size_ += lot.never_used.size() + lot.used.size();
}

}  // namespace evfs
