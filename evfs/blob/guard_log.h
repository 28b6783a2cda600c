#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "evfs/base/page_buffer.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/tap.h"
#include "evfs/blob/metadata_image.h"
#include "evfs/blob/super_block.h"

namespace evfs::blobstore {

// The guard's double write: one record that holds a copy of the pages last written in place, and
// the flushes that order the two. See docs/blobstore.md. Only Flush() may overlap another call.
class GuardLog {
 public:
  static constexpr size_t kMaxPages = kLogBytes / kPageBytes - 1;

  GuardLog(Tap& tap, uint64_t offset_bytes)
      : tap_(tap), device_(tap.device()), offset_bytes_(offset_bytes) {}

  // Reads the record. One that is torn counts as empty: what it replaced was already in place.
  Task<Status> Load();
  // The device pages that the record holds, and its copies of them.
  std::span<const uint32_t> numbers() const { return numbers_; }
  ConstPage copy(size_t index) const { return PageOf(record_, 1 + index); }
  // A device page from which on the metadata was blank when the record was written.
  std::optional<uint32_t> blank_from() const { return blank_from_; }

  // That of the store, unless the record is of version 1.
  const std::optional<Geometry>& geometry() const { return geometry_; }

  // Later records go there. All that was written must be durable.
  void MoveTo(uint64_t offset_bytes) { offset_bytes_ = offset_bytes; }

  // Makes up to kMaxPages pages of `image` durable, all or none, and writes them in place. Each is
  // sealed, parity or blank. Not to be called again after a failure.
  Task<Status> Commit(std::vector<uint32_t> numbers, const MetadataImage& image,
                      const Geometry& geometry, uint32_t blank_from);

  // Shares one device flush among all who wait. After a failure nobody knows which writes were
  // lost, so every later flush fails too.
  Task<Status> Flush() { return FlushThrough(flushes_started_ + 1); }
  // As on a Device. It may flush, so its failure counts as that of a flush.
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers);

 private:
  Task<Status> FlushThrough(uint64_t flush);
  Task<Status> Spoil();
  Task<Status> WriteInPlace();

  Tap& tap_;
  Device& device_;
  uint64_t offset_bytes_;

  PageBuffer record_;
  std::vector<uint32_t> numbers_;
  std::optional<uint32_t> blank_from_;
  std::optional<Geometry> geometry_;
  bool torn_ = false;
  // The flush after which the record is no longer needed. Unknown for one that was loaded.
  std::optional<uint64_t> in_place_flush_;

  uint64_t flushes_started_ = 0;
  uint64_t flushes_finished_ = 0;
  Status flush_failure_;
  WaitQueue flush_finished_;
};

}  // namespace evfs::blobstore
