// The kernel descriptors that the client keeps for itself. They sit at high numbers, and move
// aside when the program wants one of those.
#pragma once

#include <climits>

#include "evfs/client/runtime/kernel.h"
#include "evfs/client/runtime/table.h"
#include "evfs/shm/cell.h"

namespace evfs::client {

// Change it only under Exclusive.
class OwnDescriptors {
 public:
  // The table of the calling thread. A vfork child, which has its own descriptors in its parent's
  // memory, points this at a copy.
  static OwnDescriptors*& current() { return ThisThread(of_thread); }

  bool Contains(int fd) const { return bound_ != 0 && fd >= bound_ && NextFrom(fd) == fd; }
  // The lowest that is at least `fd`, or INT_MAX.
  int NextFrom(int fd) const {
    int next = INT_MAX;
    for (uint32_t slot = 0; slot < end_; ++slot) {
      const int number = numbers_[slot];
      if (number != 0 && number >= fd && number < next) next = number;
    }
    return next;
  }
  // Frees the number `fd`, which is one of them.
  Status MoveAside(int fd);
  // `copy` is empty, and must end with Free().
  Status CopyTo(OwnDescriptors& copy) const;
  void Free() { numbers_.Free(); }

 private:
  friend class OwnFd;

  static constexpr uint32_t kCapacity = 1000;
  static constinit thread_local OwnDescriptors* of_thread;

  Status Place(shm::Cell<int>& slot, int fd);

  // None is below this. 0 until there is one.
  shm::Cell<int> bound_{};
  // 0 for a free slot, as all are from `end_` on. An io_uring or an inotify instance may need two.
  std::atomic<uint32_t> end_ = 0;
  Table<shm::Cell<int>, 32, kCapacity> numbers_{};
};

// Names one of them, whatever its number becomes. It is closed only by Close() and by exec.
class OwnFd {
 public:
  static Result<OwnFd> Keep(KernelFd fd);

  bool valid() const { return slot_ != 0; }
  int get() const { return valid() ? OwnDescriptors::current()->numbers_[slot_ - 1].get() : -1; }
  void Close();

 private:
  uint32_t slot_ = 0;
};

// A close-on-exec copy of `fd`, out of the program's way.
Result<KernelFd> DuplicateHigh(int fd);

}  // namespace evfs::client
