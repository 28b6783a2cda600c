#pragma once

#include <atomic>
#include <span>

#include "evfs/client/runtime/sleeping_read.h"
#include "evfs/client/runtime/spinning_read.h"
#include "evfs/shm/view.h"

namespace evfs::client {

// A process's read-only way to the volume's device. What it gives may be anybody's bytes, unless
// shm::Reader vouches for them. Any thread, signal handlers included.
class DeviceReader {
 public:
  // Under Exclusive, and once. `fd` may be invalid.
  void Open(KernelFd fd, shm::DeviceAccess access, uint64_t size_bytes);
  bool tried() const { return state_ != State::kUntried; }
  bool opened() const { return state_ == State::kOpen; }
  // In the child of a fork.
  void LeaveToParent();
  // Lets go of the device. Other threads may still be reading.
  void Retire();

  // For a kernel context of the program's. It is -1 for a mapped device, and may change.
  int fd() const { return fd_.get(); }
  // Whole pages, unless the device is mapped. After a failure the buffer may hold anything.
  [[nodiscard]] bool Read(const shm::View& view, uint64_t offset_bytes,
                          std::span<std::byte> buffer);

  // A drive may interrupt only some processors, and a wait on any other takes half as long again.
  // The kernel moves a thread that the interrupt wakes, but not one that spins. So there a thread
  // sleeps in a read now and then: soon, and then seldom if it cannot move. This counts a wait.
  static bool IsTimeToSleep(const shm::View& view);
  // For a thread that has nothing to read.
  void SleepInRead();

 private:
  enum class State : uint8_t { kUntried, kOpen, kClosed };

  void StartSpinning();

  std::atomic<State> state_ = State::kUntried;
  OwnFd fd_;
  Pages mapping_;
  // Nobody looks at it, so threads may share it.
  Pages scrap_;
  shm::Cell<int32_t> opener_{};
  std::atomic<uint32_t> reads_ = 0;
  SpinningRead spinning_;
  SleepingRead sleeping_;
};

}  // namespace evfs::client
