#include "evfs/fs/space/layout.h"

#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

// The part of the pages [first, end) that lies in one cluster, counted from its start.
struct Within {
  Within(uint32_t cluster, uint32_t first_page, uint32_t end_page)
      : first(std::max(first_page, cluster * kClusterPages) - cluster * kClusterPages),
        end(std::min(end_page, EndOfCluster(cluster)) - cluster * kClusterPages),
        whole(first == 0 && end_page >= EndOfCluster(cluster)) {}

  uint32_t first;
  uint32_t end;
  bool whole;
};

uint32_t CountIn(const PageMask& pages, uint32_t first, uint32_t end) {
  if (end - first == 1) return pages.Has(first);
  PageMask both = PageMask::Of(first, end);
  for (size_t word = 0; word < both.words.size(); ++word) both.words[word] &= pages.words[word];
  return both.count();
}

void Unite(PageMask& pages, const PageMask& more) {
  for (size_t word = 0; word < pages.words.size(); ++word) pages.words[word] |= more.words[word];
}

}  // namespace

Layout::Cluster* Layout::Find(uint32_t cluster) const {
  if (!wide_) return nullptr;
  if (wide_->recent == nullptr || wide_->recent->first != cluster) {
    const auto found = wide_->clusters.find(cluster);
    if (found == wide_->clusters.end()) return nullptr;
    wide_->recent = &*found;
  }
  return &wide_->recent->second;
}

Layout::Cluster& Layout::FindOrAdd(uint32_t cluster) {
  Wide& wide = Widen();
  if (wide.recent == nullptr || wide.recent->first != cluster) {
    wide.recent = &*wide.clusters.try_emplace(wide.clusters.end(), cluster);
  }
  return wide.recent->second;
}

bool Layout::IsBacked(uint32_t page) const {
  if (!wide_) return page < run_pages_;
  const Cluster* cluster = Find(page / kClusterPages);
  return cluster != nullptr && cluster->backed.Has(page % kClusterPages);
}

bool Layout::IsValid(uint32_t page) const {
  if (!wide_) return page < run_pages_;
  const Cluster* cluster = Find(page / kClusterPages);
  return cluster != nullptr && cluster->valid.Has(page % kClusterPages);
}

std::optional<uint32_t> Layout::NextValidIfWide(uint32_t page) const {
  const auto& clusters = wide_->clusters;
  for (auto it = clusters.lower_bound(page / kClusterPages); it != clusters.end(); ++it) {
    if (it->second.valid.empty()) continue;
    const uint32_t base = it->first * kClusterPages;
    for (uint32_t at = std::max(page, base) - base; at < kClusterPages; ++at) {
      if (it->second.valid.Has(at)) return base + at;
    }
  }
  return std::nullopt;
}

uint32_t Layout::block(uint32_t page) const {
  if (!wide_) return page < run_pages_ ? run_block_ + page : 0;
  const Cluster* cluster = Find(page / kClusterPages);
  return cluster != nullptr ? cluster->block(page % kClusterPages) : 0;
}

std::optional<uint32_t> Layout::NextClusterIfWide(uint32_t cluster) const {
  const auto found = wide_->clusters.lower_bound(cluster);
  return found != wide_->clusters.end() ? std::optional(found->first) : std::nullopt;
}

std::optional<uint32_t> Layout::PreviousCluster(uint32_t cluster) const {
  if (!wide_) return cluster != 0 ? NextCluster(0) : std::nullopt;
  const auto found = wide_->clusters.lower_bound(cluster);
  return found != wide_->clusters.begin() ? std::optional(std::prev(found)->first) : std::nullopt;
}

std::optional<uint32_t> Layout::slot(uint32_t cluster) const {
  const Cluster* found = Find(cluster);
  return found != nullptr && !found->packed() ? std::optional(found->slot) : std::nullopt;
}

PageMask Layout::backed(uint32_t cluster) const {
  if (const Cluster* found = Find(cluster)) return found->backed;
  return PageMask::Of(0, !wide_ && cluster == 0 ? run_pages_ : 0);
}

PageMask Layout::valid(uint32_t cluster) const {
  const Cluster* found = Find(cluster);
  return found != nullptr ? found->valid : backed(cluster);
}

uint32_t Layout::CountRuns(uint32_t cluster) const {
  uint32_t runs = 0;
  ForEachRun(cluster,
             [&runs](uint32_t /*first*/, uint32_t /*pages*/, uint32_t /*block*/) { ++runs; });
  return runs;
}

uint64_t Layout::CountHoles(uint32_t first, uint32_t end) const {
  if (!wide_) return end - std::clamp(run_pages_, first, end);
  uint64_t holes = end - first;
  const uint32_t last = (end - 1) / kClusterPages;
  for (std::optional<uint32_t> number = first / kClusterPages; number && *number <= last;
       number = *number == last ? std::nullopt : NextCluster(*number + 1)) {
    const Within part(*number, first, end);
    if (const Cluster* cluster = Find(*number))
      holes -= CountIn(cluster->backed, part.first, part.end);
  }
  return holes;
}

std::optional<uint32_t> Layout::FreeSlot() const {
  if (!blob()) return std::nullopt;
  const uint32_t lowest = wide_->unused_slots.empty() ? slot_end() : *wide_->unused_slots.begin();
  return lowest < wide_->blob->clusters ? std::optional(lowest) : std::nullopt;
}

Layout::Wide& Layout::Widen() {
  if (wide_) return *wide_;
  wide_ = std::make_unique<Wide>();
  if (run_pages_ != 0) SetBlocks(0, std::exchange(run_pages_, 0), run_block_, true);
  return *wide_;
}

void Layout::Compact() {
  if (!wide_ || wide_->blob || wide_->used_slots != 0 || NextCluster(1)) return;
  const uint32_t pages = wide_->packed_pages;
  if (pages != 0 && (CountRuns(0) != 1 || valid(0).words != PageMask::Of(0, pages).words)) return;
  run_block_ = block(0);
  run_pages_ = pages;
  wide_.reset();
}

void Layout::ExtendBackedPrefix() {
  uint32_t& prefix = wide_->backed_prefix_pages;
  while (prefix < UINT32_MAX - kClusterPages) {
    const Cluster* cluster = Find(prefix / kClusterPages);
    if (cluster == nullptr) return;
    prefix += std::countr_one(cluster->backed.words[prefix % kClusterPages / 32] >> prefix % 32);
    if (prefix % 32 != 0 || !IsBacked(prefix)) return;
  }
}

void Layout::BackPages(Cluster& cluster, uint32_t first_index, uint32_t end_index) {
  wide_->packed_pages += end_index - first_index - CountIn(cluster.backed, first_index, end_index);
  Unite(cluster.backed, PageMask::Of(first_index, end_index));
}

void Layout::Back(uint32_t first, uint32_t end) {
  if (first >= end || end <= backed_prefix_pages()) return;
  for (uint32_t number = first / kClusterPages; number <= (end - 1) / kClusterPages; ++number) {
    const Within part(number, first, end);
    BackPages(FindOrAdd(number), part.first, part.end);
  }
  if (first <= wide_->backed_prefix_pages) ExtendBackedPrefix();
}

void Layout::SetBlocks(uint32_t first, uint32_t pages, uint32_t block, bool valid) {
  if (!wide_ && valid && first == run_pages_ && first < kClusterPages &&
      (first == 0 || block == run_block_ + first)) {
    run_block_ = block - first;
    run_pages_ += pages;
    return;
  }
  Cluster& cluster = FindOrAdd(first / kClusterPages);
  std::vector<uint32_t>& blocks = cluster.blocks;
  const uint32_t index = first % kClusterPages;
  BackPages(cluster, index, index + pages);
  if (blocks.empty()) cluster.first_index = index;
  if (index < cluster.first_index) {
    blocks.insert(blocks.begin(), std::exchange(cluster.first_index, index) - index, 0);
  }
  blocks.resize(std::max<size_t>(blocks.size(), index + pages - cluster.first_index));
  for (uint32_t i = 0; i < pages; ++i) {
    blocks[index + i - cluster.first_index] = block != 0 ? block + i : 0;
    valid ? cluster.valid.Add(index + i) : cluster.valid.Remove(index + i);
  }
  if (first <= wide_->backed_prefix_pages) ExtendBackedPrefix();
}

// Afterwards it has neither blocks nor a slot, and counts for nothing.
void Layout::LeavePlace(uint32_t number, Cluster& cluster, std::vector<uint32_t>& blocks) {
  Wide& wide = *wide_;
  if (cluster.packed()) {
    Slice::Count(cluster.blocks.size());
    std::ranges::remove_copy(std::exchange(cluster.blocks, {}), std::back_inserter(blocks), 0U);
    wide.packed_pages -= cluster.backed.count();
    return;
  }
  --wide.used_slots;
  const uint32_t slot = std::exchange(cluster.slot, kNoSlot);
  if (slot >= wide.owners.size() || wide.owners[slot] != number) return;
  wide.owners[slot] = 0;
  wide.unused_slots.insert(slot);
  while (!wide.owners.empty() && wide.owners.back() == 0) {
    wide.owners.pop_back();
    wide.unused_slots.erase(wide.owners.size());
  }
}

void Layout::EnterSlot(Cluster& cluster, uint32_t slot) {
  cluster.slot = slot;
  cluster.backed = PageMask::Of(0, kClusterPages);
  ++wide_->used_slots;
  ExtendBackedPrefix();
}

void Layout::TakeFreeSlot(uint32_t number, std::vector<uint32_t>& blocks) {
  const uint32_t slot = *FreeSlot();
  wide_->unused_slots.erase(slot);
  wide_->owners.resize(std::max(slot_end(), slot + 1));
  wide_->owners[slot] = number;
  Cluster& cluster = FindOrAdd(number);
  LeavePlace(number, cluster, blocks);
  EnterSlot(cluster, slot);
}

void Layout::ReplaySlot(uint32_t number, uint32_t slot) {
  Cluster& cluster = FindOrAdd(number);
  if (cluster.slot == slot) return;
  if (cluster.packed()) cluster.valid = {};
  std::vector<uint32_t> blocks;
  LeavePlace(number, cluster, blocks);
  EnterSlot(cluster, slot);
}

std::vector<uint32_t> Layout::IndexSlots(uint32_t limit) {
  std::vector<uint32_t> misfits;
  if (used_slots() == 0) return misfits;
  std::vector<uint32_t>& owners = wide_->owners;
  for (const auto& [number, cluster] : wide_->clusters) {
    if (cluster.packed()) continue;
    if (cluster.slot < limit) owners.resize(std::max(slot_end(), cluster.slot + 1));
    if (cluster.slot < limit && owners[cluster.slot] == 0) {
      owners[cluster.slot] = number;
      continue;
    }
    misfits.push_back(number);
    if (cluster.slot < limit) misfits.push_back(owners[cluster.slot]);
  }
  for (uint32_t slot = 0; slot < owners.size(); ++slot) {
    if (owners[slot] == 0) wide_->unused_slots.insert(wide_->unused_slots.end(), slot);
  }
  return misfits;
}

void Layout::AddValid(uint32_t cluster, const PageMask& pages) {
  Unite(Find(cluster)->valid, pages);
}

void Layout::Clear(std::vector<uint32_t>& blocks) {
  for (uint32_t page = 0; page < run_pages_; ++page) blocks.push_back(run_block_ + page);
  if (wide_) Cut(0, UINT32_MAX, blocks);
  *this = {};
}

void Layout::Cut(uint32_t first, uint32_t end, std::vector<uint32_t>& blocks) {
  if (first >= end || (!wide_ && first >= run_pages_)) return;
  Wide& wide = Widen();
  wide.recent = nullptr;
  auto it = wide.clusters.lower_bound(first / kClusterPages);
  while (it != wide.clusters.end() && it->first * kClusterPages < end) {
    Slice::Count(1);
    Cluster& cluster = it->second;
    const Within part(it->first, first, end);
    if (part.whole) LeavePlace(it->first, cluster, blocks);
    for (uint32_t index = part.first; index < part.end && !part.whole; ++index) {
      cluster.valid.Remove(index);
      if (!cluster.packed() || !cluster.backed.Has(index)) continue;
      cluster.backed.Remove(index);
      --wide.packed_pages;
      if (cluster.block(index) != 0) {
        blocks.push_back(std::exchange(cluster.blocks[index - cluster.first_index], 0));
      }
    }
    it = part.whole || cluster.backed.empty() ? wide.clusters.erase(it) : std::next(it);
  }
  wide.backed_prefix_pages = std::min(wide.backed_prefix_pages, first);
  ExtendBackedPrefix();
}

}  // namespace evfs::fs
