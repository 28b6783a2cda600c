#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "evfs/shm/descriptor.h"
#include "evfs/shm/reader.h"

namespace evfs::shm {

// Lets a thread read what it has written and the poller has not yet applied.
//
// A *run* is the thread's writes to one file, begun when the file's lane had nothing pending. It
// lasts while the lane's counter moves for those writes alone. So the thread knows the file's size,
// and where each append lands. Runs are kept only for a while after one was asked for, since most
// writers never read.
class OwnWrites {
 public:
  OwnWrites() {}

  bool wanted() const { return writes_left_ != 0; }
  // Just before a write takes its ticket.
  void Prepare(const Reader& reader, NodeId node);
  // It will not fail, and has `count`. Its `payload` is intact until the ring's tail passes
  // `last_tail`.
  void Note(const Descriptor& write, uint64_t count, const std::byte* payload, uint64_t last_tail);

  // Gives the byte count, which is short only at the end of the file. `tail` is that of the file's
  // ring. Nothing if the engine must answer, and the buffer may then have been overwritten.
  std::optional<size_t> Read(const Reader& reader, NodeId node, uint64_t offset_bytes,
                             std::span<std::byte> buffer, uint64_t tail);
  // Brings the size, times and pages up to date. False if the engine must.
  bool Amend(const Reader& reader, Attributes& attributes);

 private:
  static constexpr uint32_t kRuns = 16;
  static constexpr uint32_t kWrites = 256;

  struct Run {
    NodeId node;
    // The lane's, after the latest write.
    uint64_t count = 0;
    uint64_t size_bytes = 0;
    int64_t time_ns = 0;
    // The number of that write, or 0.
    uint64_t newest = 0;
    // Whether the file has no hole, and no space beyond its backed prefix.
    bool solid = false;
  };

  struct Write {
    uint64_t count;
    uint64_t offset_bytes;
    uint64_t end_bytes;
    const std::byte* payload;
    uint64_t last_tail;
    // The number of the one before it in its run, or 0.
    uint64_t previous;
  };

  // The file's own, or else the one that has gone longest without a write.
  Run& RunFor(NodeId node);
  // Null unless it is unbroken, and all of it that is not in the view is above the watermark.
  const Run* Find(const Reader& reader, NodeId node, uint64_t& watermark);

  uint32_t writes_left_ = 0;
  uint64_t newest_ = 0;
  uint32_t latest_run_ = 0;
  Run runs_[kRuns];
  Write writes_[kWrites];
};

}  // namespace evfs::shm
