// Wrapping bytes in checksummed segments, and finding them again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "evfs/base/page_buffer.h"
#include "evfs/base/task.h"
#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

constexpr uint32_t SegmentPages(uint64_t payload_bytes) {
  return DivideUp(sizeof(SegmentHeader) + payload_bytes, kPageBytes);
}

// With its parity, if it has any.
constexpr uint32_t PagesOf(const SegmentHeader& header) {
  return SegmentPages(header.payload_bytes) + (header.kind == SegmentKind::kCheckpoint);
}

// Fills PagesOf() pages of `out`. It sets the header's length and checksum.
void EncodeSegment(SegmentHeader header, std::string_view payload, std::byte* out);

// Whether `segment` has the checksum of the header that it starts with, and of that one's payload.
bool IsIntactSegment(std::span<const std::byte> segment);

// Reads the segments of one blob, through a window that moves forward.
class SegmentReader {
 public:
  struct Segment {
    SegmentKind kind{};
    uint32_t pages = 0;
    uint64_t epoch = 0;
    // Valid until the next Read().
    std::string_view payload;
  };

  // With `unreadable`, a few pages that the device cannot read are taken as blank, and added to it.
  SegmentReader(BlobStore& store, BlobId blob, uint64_t pages, uint64_t volume_id,
                std::set<uint64_t>* unreadable = nullptr)
      : store_(store), blob_(blob), pages_(pages), volume_id_(volume_id), unreadable_(unreadable) {}

  // Nothing if no intact segment of this kind and volume starts at `page`.
  Task<Result<std::optional<Segment>>> Read(SegmentKind kind, uint64_t page);
  struct MendedPage {
    uint64_t page = 0;
    std::string bytes;
  };
  // If a segment with parity starts at `page`, and one of its pages is bad, has the next Read() see
  // that page as it should be.
  Task<Result<std::optional<MendedPage>>> Mend(uint64_t page);
  // Reads on from `page` into a second window, so what is valid stays so. A failure is left for
  // the call that needs those pages. Only one call at a time.
  Task<Status> ReadAhead(uint64_t page);
  // The header of such a segment, intact or not.
  Task<Result<std::optional<SegmentHeader>>> ReadHeader(SegmentKind kind, uint64_t page);
  // Valid until the next call.
  Task<Result<std::span<const std::byte>>> ReadPages(uint64_t page, uint64_t pages);

 private:
  struct Window {
    bool Has(uint64_t page, uint64_t count) const {
      return page >= first && page + count <= first + pages;
    }

    PageBuffer bytes;
    uint64_t first = 0;
    uint64_t pages = 0;
  };

  Task<Status> Show(uint64_t page, uint64_t pages);
  bool Fits(const SegmentHeader& header, SegmentKind kind, uint64_t page) const;
  std::optional<uint64_t> FindBadPage(uint64_t page, std::span<std::byte> bytes) const;
  Task<Status> ReadAroundBadPages(uint64_t first, uint64_t pages);

  BlobStore& store_;
  BlobId blob_;
  uint64_t pages_;
  uint64_t volume_id_;
  std::set<uint64_t>* unreadable_;
  Window window_;
  Window next_;
};

}  // namespace evfs::fs
