#pragma once

#include <cstddef>
#include <string_view>

#include "evfs/base/log.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/spdk_log.h"

namespace evfs::blobstore {

// Calls to Blobstore that may be waiting for a message of its to this reactor, which no descriptor
// announces.
inline thread_local size_t pending_calls = 0;

// The callback of one call to Blobstore: pass `Done` or `DoneWith` and the address, then Wait().
template <typename T = bool>
class SpdkOperation {
 public:
  SpdkOperation() { ++pending_calls; }
  SpdkOperation(const SpdkOperation&) = delete;
  SpdkOperation& operator=(const SpdkOperation&) = delete;
  ~SpdkOperation() { --pending_calls; }

  static void Done(void* self, int error) { DoneWith(self, T(), error); }
  static void DoneWith(void* self, T value, int error) {
    static_cast<SpdkOperation*>(self)->value_ = value;
    static_cast<SpdkOperation*>(self)->error_.Set(-error);
  }

  Task<Result<T>> Wait(std::string_view action) {
    const int error = co_await error_;
    if (error == 0) co_return value_;
    co_return Fail(EIO, "SPDK's Blobstore cannot {}: {}; try EVFS_DRIVER=builtin", action,
                   spdk::TakeLoggedError(Status(error).message()));
  }

 private:
  T value_{};
  Completion<int> error_;
};

}  // namespace evfs::blobstore
