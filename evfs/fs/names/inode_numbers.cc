#include "evfs/fs/names/inode_numbers.h"

#include <algorithm>

namespace evfs::fs {

uint32_t InodeNumbers::Choose(const std::function<bool(uint32_t)>& in_use) {
  const auto has_free = [&](Poller& poller) {
    while (!poller.free.empty() && in_use(poller.free.back())) poller.free.pop_back();
    return !poller.free.empty();
  };
  Poller& idlest = *std::ranges::min_element(pollers_, {}, &Poller::files);
  if (has_free(idlest)) return idlest.free.back();
  for (; end_ < limit_; NoteFreed(end_++)) {
    if (&Of(end_) == &idlest) return end_;
  }
  const auto other = std::ranges::find_if(pollers_, has_free);
  return other != pollers_.end() ? other->free.back() : 0;
}

uint32_t InodeNumbers::Likely(uint32_t chosen) {
  constexpr uint32_t kLater = 3;
  const std::vector<uint32_t>& free = Of(chosen).free;
  if (free.size() > kLater) return free[free.size() - kLater];
  return end_ + kLater < limit_ ? end_ + kLater : 0;
}

void InodeNumbers::NoteMade(uint32_t number, bool regular) {
  end_ = std::max(end_, number + 1);
  Of(number).files += regular;
}

void InodeNumbers::NoteFileRemoved(uint32_t number) {
  // New files are the busy ones, so a poller that has lost many old ones must not get them all.
  constexpr int64_t kMaxBehind = 2;
  const int64_t most = std::ranges::max_element(pollers_, {}, &Poller::files)->files;
  int64_t& files = Of(number).files;
  files = std::max(files - 1, most - kMaxBehind);
}

void InodeNumbers::Rebuild(const std::function<bool(uint32_t)>& in_use) {
  pollers_.assign(pollers_.size(), {});
  for (uint32_t number = end_ - 1; number > 1; --number) {
    if (!in_use(number)) NoteFreed(number);
  }
}

}  // namespace evfs::fs
