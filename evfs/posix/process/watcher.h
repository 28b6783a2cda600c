#pragma once

#include <sys/inotify.h>

#include "evfs/client/runtime/page_vector.h"
#include "evfs/posix/process/sidecars.h"

namespace evfs::posix {

// The part of an inotify instance that watches one mount. The engine keeps the watches and their
// events. The instance itself watches a bell, which the engine touches when there are some, so that
// every way of waiting for it works. Under Exclusive; `fd` is the instance.
class MountWatcher {
 public:
  // Each mount numbers its watches from its own multiple of this, and the kernel from 1.
  static constexpr int32_t kNumbersEach = 1 << 27;

  explicit MountWatcher(size_t index = 0) : index_(index) {}

  bool started() const { return socket_.valid(); }
  bool IsBell(int32_t number) const {
    return started() && (number == bell_ || number == former_bell_);
  }

  Result<long> Add(int fd, shm::NodeId node, uint32_t mask);
  Status Remove(int fd, int32_t number);
  // Call it whenever the bell has been read. EINVAL if there is an event, and it does not fit.
  Result<size_t> Take(int fd, std::span<std::byte> buffer);
  Result<size_t> PendingBytes(int fd);
  void Close() { socket_.Close(); }

 private:
  // A copy of what the engine has, for the next engine. The mask is 0 once it has ended.
  struct Watch {
    int32_t number;
    uint32_t mask;
    shm::NodeId node;
  };

  Result<Attachment*> Connect(int fd);
  client::OutgoingCall MakeCall(shm::Call call, shm::NodeId node = shm::kRoot) const;
  Watch* Find(int32_t number);
  void Forget(int32_t number);

  size_t index_;
  int64_t engine_id_ = 0;
  uint64_t number_ = 0;
  client::OwnFd socket_;
  int32_t bell_ = 0;
  int32_t former_bell_ = 0;
  // By number.
  client::PageVector<Watch> watches_;
  size_t ended_ = 0;
  int32_t last_number_ = 0;
};

}  // namespace evfs::posix
