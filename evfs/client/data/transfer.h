// What reads and writes share: their way through a program's buffers, and the file's own offset.
#pragma once

#include <algorithm>

#include "evfs/client/data/buffers.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {

// A place in the program's buffers.
class Cursor {
 public:
  explicit Cursor(Buffers buffers) : piece_(buffers.pieces) {}

  // The bytes that come next in a row: at least one, and at most `limit`.
  std::span<std::byte> Peek(size_t limit) {
    for (; used_ == piece_->iov_len; ++piece_) used_ = 0;
    return {static_cast<std::byte*>(piece_->iov_base) + used_,
            std::min(limit, piece_->iov_len - used_)};
  }
  void Skip(size_t bytes) { used_ += bytes; }

  void Gather(std::byte* to, size_t bytes) {
    while (bytes != 0) {
      const std::span<std::byte> run = Peek(bytes);
      std::memcpy(to, run.data(), run.size());
      Skip(run.size());
      to += run.size();
      bytes -= run.size();
    }
  }
  void Scatter(const std::byte* from, size_t bytes) {
    while (bytes != 0) {
      const std::span<std::byte> run = Peek(bytes);
      std::memcpy(run.data(), from, run.size());
      Skip(run.size());
      from += run.size();
      bytes -= run.size();
    }
  }

 private:
  const iovec* piece_;
  size_t used_ = 0;
};

// What was moved before a failure counts as success.
inline Result<long> Partly(size_t done, const Status& failure) {
  if (done == 0) return failure;
  return static_cast<long>(done);
}

[[gnu::noinline]] inline Status FetchAppendOffset(File& file) {
  shm::Description& description = file.description();
  TRY(file.attachment().AwaitWrites(file.node()));
  description.offset_bytes = description.append_end_bytes.get();
  description.client_state &= ~File::kOffsetAtAppend;
  return {};
}

inline Status UpdateOffset(File& file) {
  const uint32_t state = file.description().client_state.load(std::memory_order_relaxed);
  return (state & File::kOffsetAtAppend) == 0 ? Status() : FetchAppendOffset(file);
}

inline void SetOffset(File& file, uint64_t offset_bytes) {
  shm::Description& description = file.description();
  description.offset_bytes.store(offset_bytes, std::memory_order_relaxed);
  if ((description.client_state & File::kOffsetAtAppend) != 0) {
    description.client_state &= ~File::kOffsetAtAppend;
  }
}

}  // namespace evfs::client
