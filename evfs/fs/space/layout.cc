#include "evfs/fs/space/layout.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// The later clusters that [first, end) touches.
struct ClusterSpan {
  ClusterSpan(uint32_t first_page, uint32_t end_page)
      : first(std::max(first_page / kClusterPages, 1U)),
        end(std::max<uint32_t>(DivideUp(end_page, kClusterPages), first)) {}

  uint32_t first;
  uint32_t end;
};

}  // namespace

Layout::HeadPage Layout::head(uint32_t page) const {
  if (page >= head_end()) return {};
  return wide_ ? wide_->head[page] : HeadPage{run_block_ + page, true, true};
}

const Layout::Clusters& Layout::clusters() const {
  static const Clusters kNone;
  return wide_ ? wide_->clusters : kNone;
}

bool Layout::IsBacked(uint32_t page) const {
  return page < kHeadPages ? head(page).backed : clusters().contains(page / kClusterPages);
}

bool Layout::IsValid(uint32_t page) const {
  if (page < kHeadPages) return head(page).valid;
  const auto found = clusters().find(page / kClusterPages);
  return found != clusters().end() && found->second.valid.Has(page % kClusterPages);
}

std::optional<uint32_t> Layout::NextValid(uint32_t page) const {
  for (uint32_t at = page; at < head_end(); ++at) {
    if (head(at).valid) return at;
  }
  for (auto it = clusters().lower_bound(page / kClusterPages); it != clusters().end(); ++it) {
    if (it->second.valid.empty()) continue;
    const uint32_t base = it->first * kClusterPages;
    for (uint32_t at = std::max(page, base) - base; at < kClusterPages; ++at) {
      if (it->second.valid.Has(at)) return base + at;
    }
  }
  return std::nullopt;
}

uint32_t Layout::charged_clusters() const {
  return std::max(slot_end(), blob().value_or(Blob{}).clusters);
}

Layout::Need Layout::NeedFor(uint32_t first, uint32_t end) const {
  Need need;
  for (uint32_t page = first; page < std::min(end, kHeadPages); ++page) {
    need.head_pages += !head(page).backed;
  }
  const ClusterSpan span(first, end);
  const uint64_t missing =
      span.end - span.first -
      std::distance(clusters().lower_bound(span.first), clusters().lower_bound(span.end));
  const uint64_t spare = wide_ ? wide_->unused_slots.size() + charged_clusters() - slot_end() : 0;
  need.clusters = missing - std::min(missing, spare);
  return need;
}

Layout::Wide& Layout::Widen() {
  if (wide_) return *wide_;
  auto wide = std::make_unique<Wide>();
  for (uint32_t page = 0; page < run_pages_; ++page) wide->head.push_back(head(page));
  wide->backed_head_pages = run_pages_;
  wide->backed_prefix_pages = run_pages_;
  wide_ = std::move(wide);
  return *wide_;
}

void Layout::Compact() {
  if (!wide_ || wide_->blob || wide_->slot_end != 0) return;
  const uint32_t block = head(0).block;
  for (uint32_t page = 0; page < head_end(); ++page) {
    if (!head(page).valid || head(page).block != block + page) return;
  }
  run_block_ = block;
  run_pages_ = head_end();
  wide_.reset();
}

void Layout::ExtendBackedPrefix() {
  uint32_t& prefix = wide_->backed_prefix_pages;
  while (prefix < UINT32_MAX - kClusterPages && IsBacked(prefix)) {
    prefix = prefix < kHeadPages ? prefix + 1 : RoundDown(prefix, kClusterPages) + kClusterPages;
  }
}

void Layout::SetHead(uint32_t page, HeadPage value) {
  Wide& wide = Widen();
  if (page >= wide.head.size()) wide.head.resize(page + 1);
  wide.backed_head_pages += value.backed - wide.head[page].backed;
  wide.head[page] = value;
  ExtendBackedPrefix();
}

void Layout::SetHeadRun(uint32_t first, uint32_t pages, uint32_t block) {
  if (!wide_ && first == run_pages_ && (first == 0 || block == run_block_ + first)) {
    run_block_ = block - first;
    run_pages_ += pages;
    return;
  }
  for (uint32_t i = 0; i < pages; ++i) SetHead(first + i, {block + i, true, true});
}

void Layout::Back(uint32_t first, uint32_t end) {
  Wide& wide = Widen();
  for (uint32_t page = first; page < std::min(end, kHeadPages); ++page) {
    if (!head(page).backed) SetHead(page, {.backed = true});
  }
  const ClusterSpan span(first, end);
  for (uint32_t cluster = span.first; cluster < span.end; ++cluster) {
    if (wide.clusters.contains(cluster)) continue;
    const std::optional<uint32_t> unused = BorrowSlot();
    wide.clusters[cluster].slot = unused ? *unused : wide.slot_end++;
  }
  ExtendBackedPrefix();
}

std::optional<uint32_t> Layout::BorrowSlot() {
  if (!wide_ || wide_->unused_slots.empty()) return std::nullopt;
  return wide_->unused_slots.extract(wide_->unused_slots.begin()).value();
}

void Layout::ReturnSlot(uint32_t slot) {
  Wide& wide = Widen();
  wide.unused_slots.insert(slot);
  while (wide.slot_end != 0 && wide.unused_slots.erase(wide.slot_end - 1) != 0) --wide.slot_end;
}

bool Layout::SetSlot(uint32_t cluster, uint32_t slot) {
  Wide& wide = Widen();
  const auto old = wide.clusters.find(cluster);
  if (old != wide.clusters.end() && old->second.slot == slot) return true;
  while (wide.slot_end <= slot) wide.unused_slots.insert(wide.slot_end++);
  if (wide.unused_slots.erase(slot) == 0) return false;
  if (old != wide.clusters.end()) ReturnSlot(old->second.slot);
  wide.clusters[cluster].slot = slot;
  ExtendBackedPrefix();
  return true;
}

void Layout::AddValid(uint32_t cluster, const PageMask& pages) {
  PageMask& valid = Widen().clusters.at(cluster).valid;
  for (size_t word = 0; word < valid.words.size(); ++word) valid.words[word] |= pages.words[word];
}

void Layout::SetBlob(std::optional<Blob> blob) { Widen().blob = blob; }

void Layout::Clear(std::vector<uint32_t>& blocks) {
  for (uint32_t page = 0; page < head_end(); ++page) {
    if (head(page).block != 0) blocks.push_back(head(page).block);
  }
  *this = {};
}

void Layout::Cut(uint32_t first, uint32_t end, std::vector<uint32_t>& blocks) {
  if (first >= end || (!wide_ && first >= run_pages_)) return;
  Wide& wide = Widen();
  for (uint32_t page = first; page < std::min(end, head_end()); ++page) {
    if (head(page).block != 0) blocks.push_back(head(page).block);
    SetHead(page, {});
  }
  while (!wide.head.empty() && !wide.head.back().backed) wide.head.pop_back();

  const ClusterSpan span(first, end);
  auto it = wide.clusters.lower_bound(span.first);
  while (it != wide.clusters.end() && it->first < span.end) {
    const uint32_t base = it->first * kClusterPages;
    const uint32_t from = std::max(first, base) - base;
    const uint32_t to = std::min(end - base, kClusterPages);
    // The very last cluster is one page short.
    if (from == 0 && (to == kClusterPages || end == UINT32_MAX)) {
      ReturnSlot(it->second.slot);
      it = wide.clusters.erase(it);
    } else {
      for (uint32_t page = from; page < to; ++page) it->second.valid.Remove(page);
      ++it;
    }
  }
  wide.backed_prefix_pages = std::min(wide.backed_prefix_pages, first);
  ExtendBackedPrefix();
}

}  // namespace evfs::fs
