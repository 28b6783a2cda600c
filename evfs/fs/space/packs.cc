#include "evfs/fs/space/packs.h"

#include <algorithm>
#include <bit>

#include "evfs/base/log.h"
#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

constexpr uint32_t kEndPack = kEndBlock / kPackPages;
// A device moves this many pages in a row nearly as fast as any more.
constexpr uint32_t kGoodRunPages = 64;

}  // namespace

Packs::Run Packs::Pack::LongestRun() const {
  Run longest;
  Run run;
  for (uint32_t at = 0; at < kPackPages;) {
    const uint64_t rest = taken[at / 64] >> at % 64;
    const uint32_t free = std::min<uint32_t>(std::countr_zero(rest), 64 - at % 64);
    run.pages += free;
    if (run.pages > longest.pages) longest = run;
    at += free != 0 ? free : std::countr_one(rest);
    if (free == 0) run = {at, 0};
  }
  return longest;
}

bool Packs::IsTaken(uint32_t block) const {
  const Pack* pack = Find(block / kPackPages);
  return pack != nullptr && (pack->taken[block % kPackPages / 64] >> block % 64 & 1) != 0;
}

void Packs::NoteChanged(uint32_t number) {
  if (!std::exchange(packs_[number]->stale, true)) stale_.push_back(number);
}

void Packs::Rank() {
  for (const uint32_t number : std::exchange(stale_, {})) {
    Pack* pack = Find(number);
    if (pack == nullptr) continue;
    by_use_.erase({pack->listed_use, number});
    by_run_.erase({pack->listed_run, number});
    const uint32_t run = pack->LongestRun().pages;
    pack->listed_use = pack->used;
    pack->listed_run = run == 0 ? 0 : pack->victim ? 1 : run + 1;
    pack->stale = false;
    by_use_.emplace(pack->listed_use, number);
    if (run != 0) by_run_.emplace(pack->listed_run, number);
  }
}

uint64_t Packs::CountEmpty() {
  Rank();
  return std::distance(by_use_.begin(), by_use_.lower_bound({1, 0}));
}

void Packs::Add(uint32_t number, uint32_t leader, BlobId blob) {
  if (number >= packs_.size()) packs_.resize(number + 1);
  packs_[number] = std::make_unique<Pack>();
  packs_[number]->leader = leader;
  addresses_.Set(number, {blob, uint64_t{number - leader} * kPackClusters * kClusterBytes});
  NoteChanged(number);
}

bool Packs::Adopt(uint64_t number, const BlobInfo& blob) {
  const uint64_t packs = blob.clusters / kPackClusters;
  if (number == 0 || number >= kEndPack || packs > kEndPack - number || packs == 0 ||
      blob.clusters % kPackClusters != 0) {
    return false;
  }
  for (uint64_t index = 0; index < packs; ++index) {
    if (Find(number + index) != nullptr) return false;
  }
  for (uint64_t index = 0; index < packs; ++index) Add(number + index, number, blob.id);
  count_ += packs;
  return true;
}

bool Packs::Claim(uint32_t block) {
  Pack* pack = Find(block / kPackPages);
  if (pack == nullptr || IsTaken(block)) return false;
  pack->taken[block % kPackPages / 64] |= uint64_t{1} << block % 64;
  ++pack->used;
  ++used_blocks_;
  NoteChanged(block / kPackPages);
  return true;
}

void Packs::Free(uint32_t block) {
  EVFS_CHECK(IsTaken(block));
  Pack& pack = *packs_[block / kPackPages];
  pack.taken[block % kPackPages / 64] &= ~(uint64_t{1} << block % 64);
  --pack.used;
  --used_blocks_;
  NoteChanged(block / kPackPages);
}

bool Packs::MayCreateBlob() const {
  constexpr uint64_t kKeptRoots = 8;
  return store_.blob_count() + kKeptRoots < store_.blob_budget();
}

bool Packs::EndsBlob(uint32_t number) const {
  const Pack* next = Find(number + 1);
  return next == nullptr || next->leader != packs_[number]->leader;
}

// Packs that filled the volume would take half of the blobs, or one more for each gap.
Task<Status> Packs::Grow() {
  while (Find(first_unused_) != nullptr) ++first_unused_;
  uint32_t number = first_unused_;
  if (number == 1 && !MayCreateBlob()) {
    while (packs_.size() > 1 && !packs_.back()) packs_.pop_back();
    number = std::max<uint32_t>(packs_.size(), 1);
  }
  if (number >= kEndPack) co_return Status(ENOSPC);
  const uint64_t per_blob = DivideUp(2 * store_.total_clusters() / kPackClusters,
                                     std::max<uint64_t>(store_.blob_budget(), 1));
  const Pack* before = Find(number - 1);
  if (before != nullptr && (number - before->leader < per_blob || !MayCreateBlob())) {
    const BlobId blob = addresses_[number - 1].blob;
    CO_TRY(co_await store_.Resize(blob, uint64_t{number + 1 - before->leader} * kPackClusters));
    Add(number, before->leader, blob);
  } else {
    const Label label{.kind = BlobKind::kPack, .number = number};
    CO_TRY_ASSIGN(const BlobId blob, co_await store_.Create(label.Encode(), kPackClusters));
    Add(number, number, blob);
  }
  co_return Status();
}

Task<Result<Packs::Run>> Packs::Allocate(uint32_t pages, const std::function<bool()>& roomy) {
  while (open_.pages < std::min(pages, kGoodRunPages)) {
    Rank();
    const uint32_t longest = by_run_.empty() ? 0 : by_run_.rbegin()->first;
    if (longest > kGoodRunPages || (longest != 0 && !roomy())) {
      const uint32_t number = by_run_.rbegin()->second;
      open_ = packs_[number]->LongestRun();
      open_.block += number * kPackPages;
      break;
    }
    // All who wait go on in the same turn, so that their writes can be merged.
    if (changing_) {
      co_await changed_.Wait();
      continue;
    }
    changing_ = true;
    ++count_;
    const Status status = co_await Grow();
    count_ -= !status.ok();
    changing_ = false;
    changed_.WakeAll();
    CO_TRY(status);
  }
  const Run run{open_.block, std::min(pages, open_.pages)};
  for (uint32_t index = 0; index < run.pages; ++index) EVFS_CHECK(Claim(run.block + index));
  open_ = {run.block + run.pages, open_.pages - run.pages};
  co_return run;
}

std::vector<uint32_t> Packs::ChooseVictims(size_t most, uint32_t max_used) {
  for (const uint32_t number : std::exchange(victims_, {})) {
    if (Find(number) == nullptr) continue;
    packs_[number]->victim = false;
    NoteChanged(number);
  }
  const uint64_t spare_packs = count_ - DivideUp(used_blocks_, kPackPages);
  most = std::min(most, spare_packs - std::min(spare_packs, CountEmpty()));
  for (auto it = by_use_.lower_bound({1, 0});
       it != by_use_.end() && it->first <= max_used && victims_.size() < most; ++it) {
    victims_.push_back(it->second);
    packs_[it->second]->victim = true;
    NoteChanged(it->second);
    if (open_.block / kPackPages == it->second) open_ = {};
  }
  std::ranges::sort(victims_);
  return victims_;
}

// It stays counted until its clusters are really free.
Task<Status> Packs::Delete(uint32_t number) {
  while (changing_) co_await changed_.Wait();
  if (Find(number) == nullptr || packs_[number]->used != 0 || !EndsBlob(number)) co_return Status();
  changing_ = true;
  const std::unique_ptr<Pack> pack = std::move(packs_[number]);
  by_use_.erase({pack->listed_use, number});
  by_run_.erase({pack->listed_run, number});
  if (open_.block / kPackPages == number) open_ = {};
  first_unused_ = std::min(first_unused_, number);
  const BlobAddress address = addresses_[number];
  Task<Status> deleting = number == pack->leader
                              ? store_.Delete(address.blob)
                              : store_.Resize(address.blob, address.offset_bytes / kClusterBytes);
  const Status status = co_await deleting;
  count_ -= status.ok();
  changing_ = false;
  changed_.WakeAll();
  co_return status;
}

Task<Status> Packs::DeleteEmpty(size_t kept) {
  Slice slice;
  for (uint32_t below = UINT32_MAX; count_ > kept + DivideUp(used_blocks_, kPackPages);) {
    Rank();
    const auto after = by_use_.lower_bound({0, below});
    if (after == by_use_.begin()) break;
    below = std::prev(after)->second;
    CO_TRY(co_await Delete(below));
    co_await slice.Spend();
  }
  co_return Status();
}

}  // namespace evfs::fs
