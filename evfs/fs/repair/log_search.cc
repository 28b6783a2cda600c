#include "evfs/fs/repair/log_search.h"

#include <algorithm>
#include <map>

namespace evfs::fs {
namespace {

class Search {
 public:
  // A checkpoint's segments have `number` for their epoch. Of a journal's, the latest count.
  Search(Device& device, std::span<const uint32_t> unowned, uint64_t volume_id,
         std::optional<uint64_t> number, const Progress& progress)
      : device_(device),
        unowned_(unowned.begin(), unowned.end()),
        volume_id_(volume_id),
        number_(number),
        progress_(progress),
        segment_pages_((number ? kCheckpointSegmentBytes : kMaxSegmentBytes) / kPageBytes) {}

  // The blob's clusters, if it has this many. None if no segment was found.
  Task<std::vector<uint32_t>> Run(uint64_t clusters) {
    co_await Scan();
    std::vector<uint32_t> found;
    if (best_.empty()) co_return found;
    for (const auto& [index, candidate] : best_) unowned_.erase(candidate.cluster);
    for (uint64_t index = 0; index < clusters; ++index) {
      if (const auto known = best_.find(index); known != best_.end()) {
        found.push_back(known->second.cluster);
        continue;
      }
      if (unowned_.empty()) break;
      const uint32_t next = co_await Successor(found.empty() ? 0 : found.back(), index);
      unowned_.erase(next);
      found.push_back(next);
    }
    co_return found;
  }

  bool ambiguous() const { return ambiguous_; }

 private:
  struct Candidate {
    uint32_t cluster = 0;
    uint64_t epoch = 0;
  };

  // A cluster that cannot be read is of no use, like one that holds something else.
  Task<bool> Read(uint32_t cluster, uint64_t first_page, uint64_t pages, std::byte* out) {
    const iovec buffer{out, pages * kPageBytes};
    const uint64_t offset_bytes = cluster * kClusterBytes + first_page * kPageBytes;
    const Status status = co_await device_.Read(offset_bytes, std::span(&buffer, 1));
    co_return status.ok();
  }

  // The header at `bytes`, if it is of the blob and belongs at that page of a cluster.
  std::optional<SegmentHeader> HeaderAt(const std::byte* bytes, uint64_t page) const {
    SegmentHeader header;
    std::memcpy(&header, bytes, sizeof(header));
    const bool fits =
        number_ ? header.Is(SegmentKind::kCheckpoint) && header.epoch == *number_
                : header.kind == SegmentKind::kJournal || header.kind == SegmentKind::kAnchor;
    if (!fits || header.volume_id != volume_id_ || header.page % kClusterPages != page) return {};
    return header;
  }

  // If any segment starts in a cluster, one does within the length of a segment.
  Task<> Scan() {
    const PageBuffer start(segment_pages_ * kPageBytes);
    uint64_t done = 0;
    for (const uint32_t cluster : unowned_) {
      if (progress_) progress_("searching free space", done++, unowned_.size());
      const bool read = co_await Read(cluster, 0, segment_pages_, start.data());
      for (uint64_t page = 0; read && page < segment_pages_; ++page) {
        const auto header = HeaderAt(start.data() + page * kPageBytes, page);
        if (!header) continue;
        const Candidate candidate{cluster, header->epoch};
        const auto [rival, first] = best_.emplace(header->page / kClusterPages, candidate);
        ambiguous_ |= !first && rival->second.epoch == candidate.epoch;
        if (rival->second.epoch < candidate.epoch) rival->second = candidate;
        break;
      }
    }
  }

  // For a place at which no segment starts: the cluster that completes the last segment of
  // `previous`. Failing that any will do, and the nearest is the likeliest.
  Task<uint32_t> Successor(uint32_t previous, uint64_t index) {
    std::vector<uint32_t> order(unowned_.upper_bound(previous), unowned_.end());
    order.insert(order.end(), unowned_.begin(), unowned_.upper_bound(previous));
    if (index == 0) co_return order[0];
    const PageBuffer seam(2 * segment_pages_ * kPageBytes);
    const uint64_t first = kClusterPages - segment_pages_;
    const bool read = co_await Read(previous, first, segment_pages_, seam.data());
    for (uint64_t page = segment_pages_; read && page-- != 0;) {
      const auto header = HeaderAt(seam.data() + page * kPageBytes, first + page);
      if (!header) continue;
      if (page + SegmentPages(header->payload_bytes) <= segment_pages_) break;
      for (const uint32_t cluster : order) {
        const bool joined =
            co_await Read(cluster, 0, segment_pages_, seam.data() + seam.size() / 2);
        if (joined && IsIntactSegment(seam.bytes().subspan(page * kPageBytes))) co_return cluster;
      }
      break;
    }
    co_return order[0];
  }

  Device& device_;
  std::set<uint32_t> unowned_;
  const uint64_t volume_id_;
  const std::optional<uint64_t> number_;
  const Progress& progress_;
  const uint64_t segment_pages_;
  // By place in the blob.
  std::map<uint64_t, Candidate> best_;
  bool ambiguous_ = false;
};

}  // namespace

Task<Result<std::optional<FoundLog>>> FindLostLog(Device& device, const SalvagedStore& salvaged,
                                                  const Progress& progress) {
  BlobStore& store = *salvaged.store;
  std::optional<uint64_t> volume_id;
  std::optional<BlobInfo> journal;
  std::set<uint64_t> checkpoints;
  for (const BlobInfo& blob : store.List()) {
    const Label label = Label::Decode(blob.label).value_or(Label{});
    if (label.kind == BlobKind::kSuper && label.detail <= kFormatVersion) volume_id = label.number;
    if (label.kind == BlobKind::kJournal) journal = blob;
    if (label.kind == BlobKind::kCheckpoint) checkpoints.insert(label.number);
  }
  if (!volume_id) co_return std::nullopt;

  Label label{.kind = BlobKind::kJournal};
  uint64_t clusters = JournalClustersFor(store.total_clusters());
  std::optional<uint64_t> number;
  if (journal) {
    LogState state;
    SegmentReader reader(store, journal->id, journal->clusters * kClusterPages, *volume_id,
                         &state.unreadable_pages);
    CO_TRY_ASSIGN(const bool anchored, co_await ReadAnchors(reader, state));
    number = state.location.anchor.checkpoint_number;
    if (!anchored || checkpoints.contains(*number)) co_return std::nullopt;
    label = {.kind = BlobKind::kCheckpoint, .number = *number};
    clusters = DivideUp(state.location.anchor.checkpoint_pages, kClusterPages);
  }
  Search search(device, salvaged.unowned, *volume_id, number, progress);
  FoundLog found;
  found.blob.clusters = co_await search.Run(clusters);
  if (found.blob.clusters.empty()) co_return std::nullopt;
  found.blob.label = label.Encode();
  found.blob.cause = fmt::format("the {}'s blob is missing, but its segments were found",
                                 journal ? "checkpoint" : "journal");
  found.ambiguous = search.ambiguous();
  co_return found;
}

}  // namespace evfs::fs
