#include "evfs/fs/frames.h"

#include <algorithm>
#include <cstring>

#include "evfs/base/crc32c.h"

namespace evfs::fs {
namespace {

uint32_t FrameCrc(const std::byte* frame, uint64_t payload_bytes) {
  return Crc32c(std::span(frame, sizeof(FrameHeader) + payload_bytes).subspan(sizeof(uint32_t)));
}

}  // namespace

void EncodeFrame(FrameHeader header, std::string_view payload, std::byte* out) {
  header.payload_bytes = payload.size();
  const size_t used_bytes = sizeof(header) + payload.size();
  std::memcpy(out, &header, sizeof(header));
  payload.copy(reinterpret_cast<char*>(out + sizeof(header)), payload.size());
  std::memset(out + used_bytes, 0, RoundUp(used_bytes, kPageBytes) - used_bytes);
  const uint32_t crc = FrameCrc(out, payload.size());
  std::memcpy(out, &crc, sizeof(crc));
}

Task<Status> FrameReader::Show(uint64_t page, uint64_t pages) {
  if (page >= window_first_ && page + pages <= window_first_ + window_pages_) co_return Status();
  // The window doubles, so that a short log costs little and a long one few requests.
  constexpr uint64_t kMinPages = 16;
  constexpr uint64_t kMaxPages = 1024;
  const uint64_t wanted = std::max(pages, std::clamp(2 * window_pages_, kMinPages, kMaxPages));
  const uint64_t shown = std::min(wanted, pages_ - page);
  if (window_.size() < shown * kPageBytes) window_ = PageBuffer(shown * kPageBytes);
  window_pages_ = 0;
  const iovec buffer{window_.data(), shown * kPageBytes};
  CO_TRY(co_await store_.Read(blob_, page * kPageBytes, std::span(&buffer, 1)));
  window_first_ = page;
  window_pages_ = shown;
  co_return Status();
}

Task<Result<std::optional<FrameReader::Frame>>> FrameReader::Read(FrameKind kind, uint64_t page) {
  if (page >= pages_) co_return std::nullopt;
  CO_TRY(co_await Show(page, 1));
  FrameHeader header;
  std::memcpy(&header, window_.data() + (page - window_first_) * kPageBytes, sizeof(header));
  const uint64_t pages = FramePages(header.payload_bytes);
  if (header.kind != kind || header.volume_id != volume_id_ || header.page != page ||
      pages > kMaxFrameBytes / kPageBytes || pages > pages_ - page) {
    co_return std::nullopt;
  }
  CO_TRY(co_await Show(page, pages));
  const std::byte* frame = window_.data() + (page - window_first_) * kPageBytes;
  if (FrameCrc(frame, header.payload_bytes) != header.crc) co_return std::nullopt;
  const auto* payload = reinterpret_cast<const char*>(frame + sizeof(header));
  co_return Frame{header.epoch, {payload, header.payload_bytes}};
}

}  // namespace evfs::fs
