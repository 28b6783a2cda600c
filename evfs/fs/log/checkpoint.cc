#include "evfs/fs/log/checkpoint.h"

#include <vector>

#include "evfs/base/log.h"
#include "evfs/fs/log/records.h"
#include "evfs/fs/log/segments.h"

namespace evfs::fs {
namespace {

constexpr uint64_t kSegmentPayloadBytes =
    kCheckpointSegmentBytes - kPageBytes - sizeof(SegmentHeader);
constexpr uint64_t kWriteBytes = kMiB;

struct Segmenting {
  std::vector<std::string_view> payloads;
  uint64_t pages = 0;
};

Segmenting CutIntoSegments(std::string_view records) {
  Segmenting segmenting;
  while (!records.empty()) {
    std::string_view window = records.substr(0, kSegmentPayloadBytes);
    const size_t window_bytes = window.size();
    while (RawRecord::Take(window)) {
    }
    const size_t bytes = window_bytes - window.size();
    EVFS_CHECK(bytes != 0);
    segmenting.payloads.push_back(records.substr(0, bytes));
    segmenting.pages += SegmentPages(bytes) + 1;
    records.remove_prefix(bytes);
  }
  return segmenting;
}

uint64_t ClustersWith(const LogLocation& location, const Segmenting& segmenting) {
  return DivideUp(location.anchor.checkpoint_pages + segmenting.pages, kClusterPages);
}

}  // namespace

uint64_t CheckpointClustersWith(const LogLocation& location, std::string_view records) {
  return ClustersWith(location, CutIntoSegments(records));
}

Task<Status> AppendToCheckpoint(BlobStore& store, LogLocation& location, std::string_view records) {
  const Segmenting segmenting = CutIntoSegments(records);
  if (const uint64_t clusters = ClustersWith(location, segmenting);
      clusters > location.checkpoint_clusters) {
    CO_TRY(co_await ResizeCheckpoint(store, location, clusters));
  }
  const PageBuffer buffer(std::min(kWriteBytes, segmenting.pages * kPageBytes));
  uint64_t& end_page = location.anchor.checkpoint_pages;
  for (auto next = segmenting.payloads.begin(); next != segmenting.payloads.end();) {
    const uint64_t offset_bytes = end_page * kPageBytes;
    iovec filled{buffer.data(), 0};
    for (; next != segmenting.payloads.end(); ++next) {
      const uint32_t pages = SegmentPages(next->size()) + 1;
      if (filled.iov_len + pages * kPageBytes > buffer.size()) break;
      const SegmentHeader header{.kind = SegmentKind::kCheckpoint,
                                 .volume_id = location.volume_id,
                                 .epoch = location.anchor.checkpoint_number,
                                 .page = static_cast<uint32_t>(end_page)};
      EncodeSegment(header, *next, buffer.data() + filled.iov_len);
      filled.iov_len += pages * kPageBytes;
      end_page += pages;
    }
    CO_TRY(co_await store.Write(location.checkpoint, offset_bytes, std::span(&filled, 1)));
  }
  co_return Status();
}

Task<Status> StartEpoch(BlobStore& store, LogLocation& location) {
  CO_TRY(co_await store.Flush());  // Segments and data before the anchor that exposes them.
  ++location.epoch;
  // One after the other, so that a power cut can tear only one.
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    CO_TRY(co_await WriteAnchor(store, location, copy));
  }
  co_return Status();
}

// Under an image file, a first write to a block also costs the host a metadata update.
Task<Status> EraseJournal(BlobStore& store, BlobId journal, Range clusters) {
  const PageBuffer zeroes(kClusterBytes);
  const iovec buffer = zeroes.as_iovec();
  for (uint64_t cluster = clusters.begin; cluster < clusters.end; ++cluster) {
    CO_TRY(co_await store.Write(journal, cluster * kClusterBytes, std::span(&buffer, 1)));
  }
  co_return Status();
}

Task<Status> WriteAnchor(BlobStore& store, const LogLocation& location, uint32_t copy) {
  const PageBuffer buffer(kPageBytes);
  const SegmentHeader header{.kind = SegmentKind::kAnchor,
                             .volume_id = location.volume_id,
                             .epoch = location.epoch,
                             .page = copy};
  EncodeSegment(header, {reinterpret_cast<const char*>(&location.anchor), sizeof(location.anchor)},
                buffer.data());
  const iovec page = buffer.as_iovec();
  CO_TRY(co_await store.Write(location.journal, copy * kPageBytes, std::span(&page, 1)));
  co_return co_await store.Flush();
}

// The clusters count from before they are taken until after they are given back.
Task<Status> ResizeCheckpoint(BlobStore& store, LogLocation& location, uint64_t clusters) {
  const uint64_t before = location.checkpoint_clusters;
  if (clusters == before) co_return Status();
  location.checkpoint_clusters = std::max(before, clusters);
  if (before == 0) {
    const Label label{.kind = BlobKind::kCheckpoint, .number = location.anchor.checkpoint_number};
    CO_TRY_ASSIGN(location.checkpoint, co_await store.Create(label.Encode(), clusters));
  } else if (clusters != 0) {
    CO_TRY(co_await store.Resize(location.checkpoint, clusters));
  } else {
    CO_TRY(co_await store.Delete(location.checkpoint));
  }
  location.checkpoint_clusters = clusters;
  co_return Status();
}

}  // namespace evfs::fs
