#include "evfs/client/data/pins.h"

namespace evfs::client {
namespace {

void AwaitEviction(const Attachment& attachment, NodeId node) {
  const std::atomic<uint32_t>& count =
      shm::Evicting::CountOf(attachment.reader().view(), node.inode);
  const uint32_t seen = count.load();
  while (seen % 2 != 0 && count.load() == seen && attachment.alive()) Kernel(SYS_sched_yield);
}

}  // namespace

shm::Pin* TakePin(File& file, uint64_t offset_bytes, uint64_t bytes, shm::Pin* others) {
  shm::SessionMemory& session = file.attachment().session();
  // Those before it were taken a moment ago.
  const auto previous =
      static_cast<size_t>(AsWord(others) - AsWord(session.pins)) / sizeof(shm::Pin);
  for (size_t index = previous < shm::Pin::kCount ? previous : 0; index < shm::Pin::kCount;
       ++index) {
    shm::Pin& pin = session.pins[index];
    uint64_t free = 0;
    if (pin.node.load() != 0 || !pin.node.compare_exchange_strong(free, shm::Pin::kTaken)) continue;
    shm::SessionMemory::Raise(session.pin_count, index + 1);
    pin.begin_bytes = offset_bytes;
    pin.end_bytes = offset_bytes + bytes;
    pin.next = others;
    pin.Hold(file.node());
    AwaitEviction(file.attachment(), file.node());
    return &pin;
  }
  return others;
}

void ReleasePins(shm::Pin* pin) {
  while (pin != nullptr) std::exchange(pin, pin->next.get())->node.store(0);
}

}  // namespace evfs::client
