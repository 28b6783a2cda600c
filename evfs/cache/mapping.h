#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "evfs/base/range_set.h"
#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/cache/page_hash.h"

namespace evfs {

// The memfd that programs map in place of a file. It has the file's size and offsets. The engine
// reaches it with system calls alone, so nothing that a program does to it can fault the engine.
// The file's poller only.
class Mapping {
 public:
  static Result<std::unique_ptr<Mapping>> Create(uint64_t size_bytes);
  explicit Mapping(UniqueFd fd) : fd_(std::move(fd)) {}

  int fd() const { return fd_.get(); }
  uint64_t memory_bytes() const;

  // Byte ranges of whole pages, each within the one before: where changes to the file are passed
  // on, where the memfd has all the file's bytes, and where programs may have stored newer ones.
  RangeSet& followed() { return followed_; }
  RangeSet& filled() { return filled_; }
  RangeSet& writable() { return writable_; }

  // Copies in one page of the file, as far as the file has it.
  Status Fill(uint64_t offset_bytes, std::span<const std::byte> bytes);

  // These pass on a change to the file.
  Status Store(uint64_t offset_bytes, std::span<const std::byte> bytes);
  Status Resize(uint64_t size_bytes);
  Status Punch(Range range);

  // Bytes past the end read as zeroes.
  Status Load(uint64_t offset_bytes, std::span<std::byte> bytes) const;
  // The first offset at or after this one where the memfd holds memory, or UINT64_MAX.
  uint64_t NextData(uint64_t offset_bytes) const;

  // Whether a page holds other bytes than when it was last remembered. Nothing if it has not
  // been since a change was passed on to it.
  std::optional<bool> Changed(uint32_t page, std::span<const std::byte> bytes) const;
  void Remember(uint32_t page, std::span<const std::byte> bytes);

 private:
  void Forget(Range range);

  UniqueFd fd_;
  uint64_t size_bytes_ = 0;
  RangeSet followed_;
  RangeSet filled_;
  RangeSet writable_;
  std::map<uint32_t, PageHash> hashes_;
};

}  // namespace evfs
