#include "evfs/client/session/connection.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/client/runtime/exclusive.h"

namespace evfs::client {

Result<Greeting> Connection::Greet(const shm::Hello& hello) const {
  Result<Greeting> greeting = client::Greet(*settings_, hello);
  if (greeting.code() == ECONNREFUSED || greeting.code() == EACCES) {
    greeting = GreetThrough(socket(), hello);
  }
  // If this engine is still alive, it was the one that answered.
  if (!alive()) return Status(EIO);
  if (greeting.code() == ECONNREFUSED) return Status(EACCES);
  return greeting;
}

[[gnu::noinline]] DeviceReader* Connection::OpenDevice() {
  const auto offered = reader_.view().header().device;
  // A vfork child has its parent's memory, but not its descriptors.
  if (offered.access == shm::DeviceAccess::kNone || device_.tried() ||
      session().pid != Kernel(SYS_getpid)) {
    return nullptr;
  }
  const Exclusive exclusive;
  if (!device_.tried()) {
    Result<Greeting> greeting = Greet({.kind = shm::HelloKind::kDevice, .node = {}});
    device_.Open(greeting.ok() ? std::move(greeting->regions[0]) : KernelFd(), offered.access,
                 offered.size_bytes);
  }
  return device_.opened() ? &device_ : nullptr;
}

void Connection::Wake(PollerId poller) {
  if (poller != kFirstPoller) {
    shm::Commons::Doorbell& doorbell = commons().doorbells[poller];
    doorbell.Ring();
    Kernel(SYS_futex, &doorbell.count, FUTEX_WAKE, INT32_MAX);
    return;
  }
  // TFD_IOC_SET_TICKS, whose header clashes with libc's. It spares an interrupt, but only kernels
  // with CONFIG_CHECKPOINT_RESTORE have it.
  constexpr unsigned long kSetTicks = _IOW('T', 0, uint64_t);
  const uint64_t ticks = 1;
  if (Kernel(SYS_ioctl, bell_.get(), kSetTicks, &ticks) == 0) return;
  const itimerspec at_once = {.it_interval = {}, .it_value = {0, 1}};
  Kernel(SYS_timerfd_settime, bell_.get(), 0, &at_once, nullptr);
}

[[gnu::noinline]] void Connection::DropLentSession() {
  const Exclusive exclusive;
  // A vfork child cannot close its parent's descriptor.
  if (session().pid != Kernel(SYS_getpid)) return;
  lends_ = false;
  lent_socket_.Close();
  lent_session_ = {};
}

void Connection::CheckSocket() {
  pollfd watch = {.fd = socket(), .events = POLLRDHUP, .revents = 0};
  if (Kernel(SYS_poll, &watch, 1, 0) == 1 && (watch.revents & POLLRDHUP) != 0) broken_ = true;
}

Status Connection::Sleep(void* word, uint32_t value, int64_t deadline_ns) {
  // How soon a sleeper notices that the engine has gone.
  constexpr int64_t kLifeCheckNs = 100 * kMillisecondNs;
  if (!alive()) return Status(EIO);
  const timespec until = ToTimespec(std::min(deadline_ns, MonotonicNs() + kLifeCheckNs));
  // Of the timed waits, only futex_waitv honours SA_RESTART.
  const futex_waitv wait = {
      .val = value, .uaddr = reinterpret_cast<uintptr_t>(word), .flags = FUTEX_32, .__reserved = 0};
  long result = Kernel(SYS_futex_waitv, &wait, 1, 0, &until, CLOCK_MONOTONIC);
  if (result == -ENOSYS || result == -EPERM) {
    result = Kernel(SYS_futex, word, FUTEX_WAIT_BITSET, value, &until, 0, FUTEX_BITSET_MATCH_ANY);
  }
  if (result == -ETIMEDOUT) CheckSocket();
  return result == -EINTR ? Status(EINTR) : Status();
}

void Connection::BackOff(uint32_t tries) {
  constexpr uint32_t kSpins = 256;
  if (tries < kSpins) {
    CpuRelax();
  } else {
    Kernel(SYS_sched_yield);
  }
}

}  // namespace evfs::client
