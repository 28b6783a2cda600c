#pragma once

#include "evfs/client/runtime/own_descriptors.h"
#include "evfs/posix/uring/queues.h"

namespace evfs::posix {

// An entry that gives `target` a completion. It has none of its own, unless it fails.
io_uring_sqe MessageTo(int target, uint64_t user_data, int32_t result, uint32_t flags = 0);
// One that copies a registered file to `target`, at the slot that `file_index` names.
io_uring_sqe FileTo(int target, uint32_t slot, uint32_t file_index);

// An io_uring of the library's own, beside one of the program's. One thread at a time, but for
// Wait(). Completions with the `user_data` 0 or 1 mean nothing.
class SideRing {
 public:
  static constexpr uint32_t kEntries = 1024;

  struct Completion {
    uint64_t user_data;
    int32_t res;
    uint32_t flags;
  };

  Status Open();
  void Close() { fd_.Close(); }
  int fd() const { return fd_.get(); }

  // Sends what it has if fewer than this many more would fit.
  void MakeRoom(uint32_t entries);
  void Add(const io_uring_sqe& entry);
  void Send();

  bool has_entries() const { return queues_.pending() != 0; }
  bool has_completions() const { return queues_.ready() != 0; }
  std::optional<Completion> TakeCompletion();
  // EINTR after a signal handler.
  Status Wait(int64_t timeout_ns) const;

  // Registers the kernel's descriptor in `target`. Gives what an open with `file_index` would.
  long Install(int descriptor, int target, uint32_t file_index);
  // Its own slots for registered files. 0 is none.
  uint32_t TakeSlot();
  void FreeSlot(uint32_t slot);

 private:
  static constexpr uint32_t kSlots = 256;

  long SetSlot(uint32_t slot, int descriptor) const;

  client::OwnFd fd_;
  Queues queues_;
  std::array<bool, kSlots> slot_taken_ = {true};
};

}  // namespace evfs::posix
