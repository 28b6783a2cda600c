#include "evfs/cache/frame_trade.h"

#include <algorithm>
#include <bit>

#include "evfs/base/messages.h"

namespace evfs {

FrameTrade::FrameTrade(const std::vector<PageCache*>& caches, PollerId poller, uint32_t all_frames)
    : caches_(caches),
      poller_(poller),
      lot_frames_(std::bit_floor(std::clamp(all_frames / 32, 32U, 2048U))),
      last_asked_(poller) {}

void FrameTrade::AskIfShort() {
  PageCache& own = *caches_[poller_];
  if (asking_ || own.frames_taken() - taken_when_asked_ < lot_frames_ / 2 ||
      (!own.TakeRefusal() && own.capacity() - own.used() >= lot_frames_)) {
    return;
  }
  asking_ = true;
  taken_when_asked_ = own.frames_taken();
  do {
    last_asked_ = (last_asked_ + 1) % caches_.size();
  } while (last_asked_ == poller_);

  Tell(last_asked_, [this, &own, &other = *caches_[last_asked_], hand = own.hand()] {
    Tell(poller_, [this, &own, lot = other.GiveUpFrames(lot_frames_, hand)] {
      own.AddFrames(lot);
      asking_ = false;
    });
  });
}

}  // namespace evfs
