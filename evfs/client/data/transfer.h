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

  // These give how many bytes they copied. That is fewer if the buffers run into bad memory.
  size_t Gather(std::byte* to, size_t bytes) {
    return Copy(bytes, [to](size_t done, std::byte* place, size_t count) {
      return shm::GuardedCopy(to + done, place, count);
    });
  }
  size_t Scatter(const std::byte* from, size_t bytes) {
    return Copy(bytes, [from](size_t done, std::byte* place, size_t count) {
      return shm::GuardedCopy(place, from + done, count);
    });
  }

 private:
  template <typename CopyRun>
  size_t Copy(size_t bytes, CopyRun copy) {
    size_t done = 0;
    // After a failure it goes page by page, to find where the good ones end.
    for (bool by_page = false; done < bytes;) {
      std::span<std::byte> run = Peek(bytes - done);
      if (by_page) [[unlikely]] {
        run = run.first(std::min(run.size(), kPageBytes - AsWord(run.data()) % kPageBytes));
      }
      if (copy(done, run.data(), run.size())) [[likely]] {
        Skip(run.size());
        done += run.size();
      } else if (std::exchange(by_page, true)) {
        break;
      }
    }
    return done;
  }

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
