// Wrapping bytes in checksummed frames, and finding them again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "evfs/base/page_buffer.h"
#include "evfs/base/task.h"
#include "evfs/blob/blob_store.h"
#include "evfs/fs/format.h"

namespace evfs::fs {

constexpr uint32_t FramePages(uint64_t payload_bytes) {
  return DivideUp(sizeof(FrameHeader) + payload_bytes, kPageBytes);
}

// Fills FramePages() of `out`. It sets the header's length and checksum.
void EncodeFrame(FrameHeader header, std::string_view payload, std::byte* out);

// Reads the frames of one blob, through a window that moves forward.
class FrameReader {
 public:
  struct Frame {
    uint64_t epoch = 0;
    // Valid until the next Read().
    std::string_view payload;
  };

  FrameReader(BlobStore& store, BlobId blob, uint64_t pages, uint64_t volume_id)
      : store_(store), blob_(blob), pages_(pages), volume_id_(volume_id) {}

  // Nothing if no intact frame of this kind and volume starts at `page`.
  Task<Result<std::optional<Frame>>> Read(FrameKind kind, uint64_t page);

 private:
  Task<Status> Show(uint64_t page, uint64_t pages);

  BlobStore& store_;
  BlobId blob_;
  uint64_t pages_;
  uint64_t volume_id_;
  PageBuffer window_;
  uint64_t window_first_ = 0;
  uint64_t window_pages_ = 0;
};

}  // namespace evfs::fs
