#include "evfs/fs/log/segments.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "evfs/base/crc32c.h"
#include "evfs/base/zeroes.h"

namespace evfs::fs {
namespace {

uint32_t SegmentCrc(const std::byte* segment, uint64_t payload_bytes) {
  return Crc32c(
      std::span(segment, sizeof(SegmentHeader) + payload_bytes).subspan(sizeof(uint32_t)));
}

// A quick look, after which the checksum still has the last word.
bool IsSound(const SegmentHeader& header, std::span<const std::byte> bytes) {
  if (header.kind != SegmentKind::kCheckpoint) return IsIntactSegment(bytes);
  std::array<std::byte, kPageBytes> sum{};
  if (PagesOf(header) * kPageBytes > bytes.size()) return false;
  for (uint32_t page = 0; page < PagesOf(header); ++page)
    XorInto(sum, bytes.subspan(page * kPageBytes, kPageBytes));
  return IsAllZero(sum);
}

}  // namespace

void EncodeSegment(SegmentHeader header, std::string_view payload, std::byte* out) {
  header.payload_bytes = payload.size();
  const size_t used_bytes = sizeof(header) + payload.size();
  std::memcpy(out, &header, sizeof(header));
  payload.copy(reinterpret_cast<char*>(out + sizeof(header)), payload.size());
  std::memset(out + used_bytes, 0, RoundUp(used_bytes, kPageBytes) - used_bytes);
  const uint32_t crc = SegmentCrc(out, payload.size());
  std::memcpy(out, &crc, sizeof(crc));
  if (header.kind != SegmentKind::kCheckpoint) return;
  const std::span parity(out + RoundUp(used_bytes, kPageBytes), kPageBytes);
  std::ranges::fill(parity, std::byte{0});
  for (size_t at = 0; at < used_bytes; at += kPageBytes) XorInto(parity, {out + at, kPageBytes});
}

bool IsIntactSegment(std::span<const std::byte> segment) {
  SegmentHeader header;
  std::memcpy(&header, segment.data(), sizeof(header));
  return header.payload_bytes <= segment.size() - sizeof(header) &&
         SegmentCrc(segment.data(), header.payload_bytes) == header.crc;
}

// If many cannot be read, the fault is the device's, and to write them off would destroy a volume.
Task<Status> SegmentReader::ReadAroundBadPages(uint64_t first, uint64_t pages) {
  constexpr uint32_t kMaxBadPages = 8;
  uint32_t bad_pages = 0;
  for (uint64_t index = 0; index < pages; ++index) {
    const iovec buffer{window_.bytes.data() + index * kPageBytes, kPageBytes};
    const Status status =
        co_await store_.Read(blob_, (first + index) * kPageBytes, std::span(&buffer, 1));
    if (status.ok()) continue;
    if (++bad_pages > kMaxBadPages) co_return status;
    std::memset(buffer.iov_base, 0, kPageBytes);
    unreadable_->insert(first + index);
  }
  co_return Status();
}

Task<Status> SegmentReader::Show(uint64_t page, uint64_t pages) {
  if (next_.Has(page, pages) && !window_.Has(page, pages)) std::swap(window_, next_);
  if (window_.Has(page, pages)) co_return Status();
  // The window doubles, so that a short log costs little and a long one few requests.
  constexpr uint64_t kMinPages = 16;
  constexpr uint64_t kMaxPages = 1024;
  const uint64_t wanted = std::max(pages, std::clamp(2 * window_.pages, kMinPages, kMaxPages));
  const uint64_t shown = std::min(wanted, pages_ - page);
  if (window_.bytes.size() < shown * kPageBytes) window_.bytes = PageBuffer(shown * kPageBytes);
  window_.pages = 0;
  const iovec buffer{window_.bytes.data(), shown * kPageBytes};
  Status status = co_await store_.Read(blob_, page * kPageBytes, std::span(&buffer, 1));
  if (!status.ok() && unreadable_ != nullptr) status = co_await ReadAroundBadPages(page, shown);
  CO_TRY(status);
  window_.first = page;
  window_.pages = shown;
  co_return Status();
}

Task<Status> SegmentReader::ReadAhead(uint64_t page) {
  constexpr uint64_t kSegmentPages = kCheckpointSegmentBytes / kPageBytes;
  const uint64_t pages = std::min(8 * kSegmentPages, pages_ - page);
  if (pages == 0 || window_.Has(page, std::min(pages, kSegmentPages))) co_return Status();
  if (next_.bytes.size() < pages * kPageBytes) next_.bytes = PageBuffer(pages * kPageBytes);
  next_.first = page;
  const iovec buffer{next_.bytes.data(), pages * kPageBytes};
  const Status status = co_await store_.Read(blob_, page * kPageBytes, std::span(&buffer, 1));
  next_.pages = status.ok() ? pages : 0;
  co_return Status();
}

Task<Result<std::span<const std::byte>>> SegmentReader::ReadPages(uint64_t page, uint64_t pages) {
  CO_TRY(co_await Show(page, pages));
  co_return window_.bytes.bytes().subspan((page - window_.first) * kPageBytes, pages * kPageBytes);
}

Task<Result<std::optional<SegmentHeader>>> SegmentReader::ReadHeader(SegmentKind kind,
                                                                     uint64_t page) {
  if (page >= pages_) co_return std::nullopt;
  if (!window_.Has(page, 1)) CO_TRY(co_await Show(page, 1));
  SegmentHeader header;
  std::memcpy(&header, window_.bytes.data() + (page - window_.first) * kPageBytes, sizeof(header));
  if (!Fits(header, kind, page)) co_return std::nullopt;
  co_return header;
}

bool SegmentReader::Fits(const SegmentHeader& header, SegmentKind kind, uint64_t page) const {
  return header.Is(kind) && header.volume_id == volume_id_ && header.page == page &&
         header.payload_bytes <= kMaxSegmentBytes - sizeof(header) &&
         PagesOf(header) <= pages_ - page;
}

// Mends it too. The pages of a segment and its parity add up to zero, so their sum is what the bad
// one is off by, and the checksum tells which that is. If it is the first, the length is unknown.
std::optional<uint64_t> SegmentReader::FindBadPage(uint64_t page,
                                                   std::span<std::byte> bytes) const {
  SegmentHeader header;
  const auto has_pages = [&](uint64_t pages) {
    std::memcpy(&header, bytes.data(), sizeof(header));
    return Fits(header, SegmentKind::kCheckpoint, page) &&
           header.kind == SegmentKind::kCheckpoint && PagesOf(header) == pages;
  };
  const auto page_at = [bytes](uint64_t index) {
    return bytes.subspan(index * kPageBytes, kPageBytes);
  };
  std::array<std::byte, kPageBytes> sum{};
  XorInto(sum, page_at(0));
  for (uint64_t pages = 2; pages <= bytes.size() / kPageBytes; ++pages) {
    XorInto(sum, page_at(pages - 1));
    const bool known = has_pages(pages);
    if (known && IsAllZero(sum) && IsIntactSegment(bytes)) {
      if (unreadable_ == nullptr) return std::nullopt;
      const auto blank = unreadable_->lower_bound(page);
      return blank != unreadable_->lower_bound(page + pages) ? std::optional(*blank - page)
                                                             : std::nullopt;
    }
    for (uint64_t index = known ? pages : 1; index-- != 0;) {
      XorInto(page_at(index), sum);
      if (has_pages(pages) && IsIntactSegment(bytes)) return index;
      XorInto(page_at(index), sum);
    }
  }
  return std::nullopt;
}

Task<Result<std::optional<SegmentReader::MendedPage>>> SegmentReader::Mend(uint64_t page) {
  const uint64_t pages = std::min(kCheckpointSegmentBytes / kPageBytes, pages_ - page);
  CO_TRY(co_await Show(page, pages));
  const std::span bytes =
      window_.bytes.bytes().subspan((page - window_.first) * kPageBytes, pages * kPageBytes);
  SegmentHeader header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (Fits(header, SegmentKind::kCheckpoint, page) && IsSound(header, bytes) &&
      (unreadable_ == nullptr || unreadable_->empty())) {
    co_return std::nullopt;
  }
  const std::optional<uint64_t> index = FindBadPage(page, bytes);
  if (!index) co_return std::nullopt;
  const auto* text = reinterpret_cast<const char*>(&bytes[*index * kPageBytes]);
  MendedPage mended{page + *index, std::string(text, kPageBytes)};
  co_return mended;
}

Task<Result<std::optional<SegmentReader::Segment>>> SegmentReader::Read(SegmentKind kind,
                                                                        uint64_t page) {
  CO_TRY_ASSIGN(const std::optional<SegmentHeader> header, co_await ReadHeader(kind, page));
  if (!header) co_return std::nullopt;
  CO_TRY_ASSIGN(const std::span<const std::byte> segment,
                co_await ReadPages(page, SegmentPages(header->payload_bytes)));
  if (!IsIntactSegment(segment)) co_return std::nullopt;
  const auto* payload = reinterpret_cast<const char*>(segment.data() + sizeof(SegmentHeader));
  co_return Segment{
      header->kind, PagesOf(*header), header->epoch, {payload, header->payload_bytes}};
}

}  // namespace evfs::fs
