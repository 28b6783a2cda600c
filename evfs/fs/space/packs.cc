#include "evfs/fs/space/packs.h"

#include "evfs/base/log.h"
#include "evfs/fs/space/layout.h"

namespace evfs::fs {

bool Packs::Adopt(uint64_t number, BlobId blob) {
  if (number == 0 || number >= Layout::kEndBlock / kPackPages || packs_.contains(number)) {
    return false;
  }
  packs_[number] = {};
  blobs_.Set(number, blob);
  with_room_.insert(number);
  empty_.insert(number);
  return true;
}

bool Packs::Claim(uint32_t block) {
  const auto found = packs_.find(block / kPackPages);
  if (found == packs_.end() || found->second.taken[block % kPackPages]) return false;
  Pack& pack = found->second;
  pack.taken[block % kPackPages] = true;
  if (++pack.used == 1) empty_.erase(found->first);
  if (pack.used == kPackPages) with_room_.erase(found->first);
  return true;
}

void Packs::Free(uint32_t block) {
  const uint32_t number = block / kPackPages;
  Pack& pack = packs_.at(number);
  EVFS_CHECK(pack.taken[block % kPackPages]);
  pack.taken[block % kPackPages] = false;
  pack.first_free = std::min(pack.first_free, block % kPackPages);
  if (pack.used-- == kPackPages) with_room_.insert(number);
  if (pack.used == 0) empty_.insert(number);
}

Task<Status> Packs::Grow() {
  const Mutex::Guard held = co_await changing_.Lock();
  if (!with_room_.empty()) co_return Status();
  uint32_t number = packs_.empty() ? 1 : packs_.rbegin()->first + 1;
  if (number != packs_.size() + 1) {
    number = 1;
    while (packs_.contains(number)) ++number;
  }
  if (number >= Layout::kEndBlock / kPackPages) co_return Status(ENOSPC);
  const Label label{.kind = BlobKind::kPack, .number = number};
  CO_TRY_ASSIGN(const BlobId blob, co_await store_.Create(label.Encode(), kPackClusters));
  EVFS_CHECK(Adopt(number, blob));
  co_return Status();
}

Task<Result<Packs::Run>> Packs::Allocate(uint32_t pages) {
  while (with_room_.empty()) {
    // All who wait go on in the same turn, so that their writes can be merged.
    if (std::exchange(growing_, true)) {
      co_await grown_.Wait();
      continue;
    }
    const Status status = co_await Grow();
    growing_ = false;
    grown_.WakeAll();
    CO_TRY(status);
  }
  // The lowest pack first, so that the highest ones can empty.
  const uint32_t number = *with_room_.begin();
  Pack& pack = packs_.at(number);
  while (pack.taken[pack.first_free]) ++pack.first_free;
  Run run{number * kPackPages + pack.first_free, 0};
  while (run.pages < pages && pack.first_free < kPackPages && Claim(run.block + run.pages)) {
    ++run.pages;
    ++pack.first_free;
  }
  co_return run;
}

Task<Status> Packs::DeleteEmpty() {
  const Mutex::Guard held = co_await changing_.Lock();
  while (!empty_.empty()) {
    const uint32_t number = empty_.extract(empty_.begin()).value();
    with_room_.erase(number);
    // It stays counted until its clusters are really free.
    CO_TRY(co_await store_.Delete(blobs_[number]));
    packs_.erase(number);
  }
  co_return Status();
}

}  // namespace evfs::fs
