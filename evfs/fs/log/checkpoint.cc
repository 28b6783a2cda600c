#include "evfs/fs/log/checkpoint.h"

#include <vector>

#include "evfs/base/log.h"
#include "evfs/fs/log/records.h"
#include "evfs/fs/log/segments.h"

namespace evfs::fs {
namespace {

constexpr uint64_t kSegmentPayloadBytes = kCheckpointSegmentBytes - sizeof(SegmentHeader);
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
    segmenting.pages += SegmentPages(bytes);
    records.remove_prefix(bytes);
  }
  return segmenting;
}

Task<Status> AppendAndAnchor(BlobStore& store, LogLocation& location,
                             const Segmenting& segmenting) {
  const PageBuffer buffer(std::min(kWriteBytes, segmenting.pages * kPageBytes));
  uint64_t& end_page = location.anchor.checkpoint_pages;
  for (auto next = segmenting.payloads.begin(); next != segmenting.payloads.end();) {
    const uint64_t offset_bytes = end_page * kPageBytes;
    iovec filled{buffer.data(), 0};
    for (; next != segmenting.payloads.end(); ++next) {
      const uint32_t pages = SegmentPages(next->size());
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
  CO_TRY(co_await store.Flush());  // Segments and data before the anchor that exposes them.
  ++location.epoch;
  // One after the other, so that a power cut can tear only one.
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    CO_TRY(co_await WriteAnchor(store, location, copy));
  }
  co_return Status();
}

}  // namespace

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

Task<Status> ExtendCheckpoint(BlobStore& store, LogLocation& location, std::string_view records) {
  const Segmenting segmenting = CutIntoSegments(records);
  const uint64_t clusters =
      DivideUp(location.anchor.checkpoint_pages + segmenting.pages, kClusterPages);
  if (clusters > location.checkpoint_clusters) {
    location.checkpoint_clusters = clusters;
    CO_TRY(co_await store.Resize(location.checkpoint, clusters));
  }
  co_return co_await AppendAndAnchor(store, location, segmenting);
}

Task<Status> ReplaceCheckpoint(BlobStore& store, LogLocation& location, std::string_view snapshot) {
  const Segmenting segmenting = CutIntoSegments(snapshot);
  LogLocation next = location;
  next.anchor = {location.anchor.checkpoint_number + 1, 0};
  next.checkpoint_clusters = DivideUp(segmenting.pages, kClusterPages);
  const Label label{.kind = BlobKind::kCheckpoint, .number = next.anchor.checkpoint_number};

  // Both blobs count until the old one is gone.
  const bool had_one = location.checkpoint_clusters != 0;
  location.checkpoint_clusters += next.checkpoint_clusters;
  CO_TRY_ASSIGN(next.checkpoint, co_await store.Create(label.Encode(), next.checkpoint_clusters));
  CO_TRY(co_await AppendAndAnchor(store, next, segmenting));
  if (had_one) CO_TRY(co_await store.Delete(location.checkpoint));
  location = next;
  co_return Status();
}

}  // namespace evfs::fs
