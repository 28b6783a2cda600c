#include "evfs/client/session/device_reader.h"

#include <cstring>

#include "evfs/client/runtime/exclusive.h"
#include "evfs/shm/guarded.h"

namespace evfs::client {
namespace {

// A ring takes as long to set up as it saves on this many.
constexpr uint32_t kReadsBeforeSpinning = 8;

}  // namespace

bool DeviceReader::IsTimeToSleep(const shm::View& view) {
  constexpr uint32_t kTries = 16;
  constexpr uint32_t kSoon = 3;
  constexpr uint32_t kSeldom = 128;
  static constinit thread_local uint32_t threads_far_waits = 0;
  uint32_t& far_waits = ThisThread(threads_far_waits);
  far_waits = CPU_ISSET(ThisProcessor(), &view.header().device.far_processors) ? far_waits + 1 : 0;
  return far_waits != 0 && far_waits % (far_waits <= kTries * kSoon ? kSoon : kSeldom) == 0;
}

void DeviceReader::Open(KernelFd fd, shm::DeviceAccess access, uint64_t size_bytes) {
  const auto open = [&]() -> Status {
    if (!fd.valid()) return Status(EBADF);
    if (access == shm::DeviceAccess::kMapped) {
      TRY_ASSIGN(mapping_, Pages::Share(fd.get(), size_bytes, PROT_READ));
    } else {
      TRY_ASSIGN(scrap_, Pages::Allocate(kPageBytes));
      TRY_ASSIGN(fd_, OwnFd::Keep(std::move(fd)));
    }
    return {};
  };
  opener_ = static_cast<int32_t>(Kernel(SYS_getpid));
  state_ = open().ok() ? State::kOpen : State::kClosed;
}

void DeviceReader::LeaveToParent() {
  if (!tried()) return;
  spinning_.Close();
  reads_ = 0;
  opener_ = static_cast<int32_t>(Kernel(SYS_getpid));
}

void DeviceReader::Retire() {
  if (state_.exchange(State::kClosed) != State::kOpen) return;
  spinning_.Close();
  fd_.Close();
  if (mapping_.get() == nullptr) return;
  if (Result<Pages> blank = Pages::Allocate(mapping_.bytes()); blank.ok()) {
    mapping_.ReplaceWith(std::move(*blank));
  }
}

[[gnu::noinline]] void DeviceReader::StartSpinning() {
  const Exclusive exclusive;
  // A vfork child's descriptors are not its parent's. Without a ring, reads sleep.
  if (opened() && opener_ == Kernel(SYS_getpid)) (void)spinning_.Open();
}

bool DeviceReader::Read(const shm::View& view, uint64_t offset_bytes, std::span<std::byte> buffer) {
  if (mapping_.get() != nullptr) {
    // The device may have grown since it was mapped.
    return offset_bytes + buffer.size() <= mapping_.bytes() &&
           shm::GuardedCopy(buffer.data(), mapping_.get() + offset_bytes, buffer.size());
  }
  if (reads_ <= kReadsBeforeSpinning && reads_++ == kReadsBeforeSpinning) StartSpinning();
  const int fd = fd_.get();
  const bool whole = (!IsTimeToSleep(view) && spinning_.Read(fd, offset_bytes, buffer)) ||
                     sleeping_.Read(fd, offset_bytes, buffer);
  // The program may have taken the number for a file of its own.
  return whole && fd_.get() == fd;
}

[[gnu::noinline]] void DeviceReader::SleepInRead() {
  if (fd_.valid()) Kernel(SYS_pread64, fd_.get(), scrap_.get(), kPageBytes, 0);
}

}  // namespace evfs::client
