#include "evfs/client/runtime/own_descriptors.h"

#include <fcntl.h>

#include "evfs/client/runtime/exclusive.h"

namespace evfs::client {
namespace {

constinit OwnDescriptors process_descriptors;

}  // namespace

constinit thread_local OwnDescriptors* OwnDescriptors::of_thread = &process_descriptors;

Result<KernelFd> DuplicateHigh(int fd) {
  // Above the 255 that shells take, and low enough to keep the kernel's table small.
  constexpr int kPreferredFloor = 480;
  for (int floor = kPreferredFloor; floor >= 3; floor /= 2) {
    KernelFd copy(Kernel(SYS_fcntl, fd, F_DUPFD_CLOEXEC, floor));
    if (copy.valid()) return copy;
  }
  return Status(EMFILE);
}

Status OwnDescriptors::Place(shm::Cell<int>& slot, int fd) {
  TRY_ASSIGN(KernelFd copy, DuplicateHigh(fd));
  if (bound_ == 0 || copy.get() < bound_) bound_ = copy.get();
  slot = copy.Release();
  return {};
}

Status OwnDescriptors::MoveAside(int fd) {
  const Exclusive exclusive;
  for (uint32_t index = 0; index < end_; ++index) {
    shm::Cell<int>& slot = numbers_[index];
    if (slot != fd) continue;
    TRY(Place(slot, fd));
    Kernel(SYS_close, fd);
  }
  return {};
}

Status OwnDescriptors::CopyTo(OwnDescriptors& copy) const {
  copy.bound_ = bound_;
  for (; copy.end_ < end_; ++copy.end_) {
    TRY(copy.numbers_.MakeRoom(copy.end_));
    copy.numbers_[copy.end_] = numbers_[copy.end_];
  }
  return {};
}

[[gnu::noinline]] Result<OwnFd> OwnFd::Keep(KernelFd fd) {
  const Exclusive exclusive;
  OwnDescriptors& table = *OwnDescriptors::current();
  OwnFd kept;
  while (kept.slot_ < OwnDescriptors::kCapacity) {
    TRY(table.numbers_.MakeRoom(kept.slot_));
    shm::Cell<int>& slot = table.numbers_[kept.slot_++];
    if (slot != 0) continue;
    if (table.end_ < kept.slot_) table.end_ = kept.slot_;
    TRY(table.Place(slot, fd.get()));
    return kept;
  }
  return Status(EMFILE);
}

[[gnu::hot]] void OwnFd::Close() {
  if (!valid()) return;
  const KernelFd closing(get());
  OwnDescriptors::current()->numbers_[std::exchange(slot_, 0) - 1] = 0;
}

}  // namespace evfs::client
