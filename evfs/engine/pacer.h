#pragma once

#include <cstdint>

#include "evfs/bdev/device.h"
#include "evfs/blob/driver.h"
#include "evfs/engine/listener.h"
#include "evfs/engine/poller.h"

namespace evfs::engine {

// Drives a Poller and its device in real time: it spins while there is work and sleeps when there
// is none. Owning poller only.
class Pacer {
 public:
  Pacer(Poller& poller, Listener& listener, Device& device, Driver& driver)
      : poller_(poller), listener_(listener), device_(device), driver_(driver) {}

  // One round, and any wait that follows it.
  void Step();

 private:
  bool PollDevice();
  bool ShouldSpin(const Rounds::Work& work, int64_t now_ns);
  void LetWritesGather();
  void Sleep(int64_t now_ns);

  Poller& poller_;
  Listener& listener_;
  Device& device_;
  Driver& driver_;
  // Until when the latest calls, and the latest writes, are worth a spin for more.
  int64_t calls_until_ns_ = 0;
  int64_t device_until_ns_ = 0;
  int64_t writes_until_ns_ = 0;
  int64_t worked_ns_ = 0;
  uint32_t doorbell_ = 0;
  int64_t next_socket_check_ns_ = 0;
  uint32_t sleeps_ = 0;
  // Programs have been told that the poller sleeps, and one more round will show if it may.
  bool announced_ = false;
};

}  // namespace evfs::engine
