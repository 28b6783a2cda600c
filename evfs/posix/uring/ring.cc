#include "evfs/posix/uring/ring.h"

namespace evfs::posix {
namespace {

void End(Sidecar& sidecar) {
  Ring& ring = static_cast<Ring&>(sidecar);
  if (Flights* const flights = ring.flights) {
    ring.mutex.lock();
    flights->Close();
    ring.mutex.unlock();
    flights->~Flights();
    client::Pages::Free(flights, sizeof(Flights));
  }
  ring.fixed.Clear();
  ring.fixed = {};
  ring.replaced = {};
  ring.queues = {};
  const client::Exclusive exclusive;
  ring.own.Close();
}

}  // namespace

constinit const Sidecar::Kind Ring::kKind = {nullptr, End};

bool Ring::MayConcern(const io_uring_sqe& entry) const {
  if (TakesPaths(entry)) return true;
  if ((entry.flags & IOSQE_IO_DRAIN) != 0 && library_skips) return true;
  if (entry.opcode == IORING_OP_FILES_UPDATE) return Process::current()->descriptors.end() != 0;
  if (entry.opcode == IORING_OP_ASYNC_CANCEL)
    return flights.load(std::memory_order_relaxed) != nullptr;
  if (FileIndexOf(entry) != 0 || (entry.flags & IOSQE_FIXED_FILE) != 0) return fixed.any();
  if (entry.opcode == IORING_OP_SPLICE && Concerns(entry.splice_fd_in)) return true;
  return TakesFile(entry) && (Concerns(entry.fd) || Sidecars::Peek(entry.fd) != nullptr);
}

File* Ring::FileOf(const io_uring_sqe& entry) const {
  if (!TakesFile(entry)) return nullptr;
  if ((entry.flags & IOSQE_FIXED_FILE) != 0) return fixed.Find(entry.fd);
  return Process::current()->descriptors.Find(entry.fd);
}

bool Ring::NeedsLook(uint32_t count) {
  const uint32_t head = queues.entry_head();
  const uint32_t pending = count != 0 || seems_polled ? queues.pending() : 0;
  // With more than there are, the kernel might take one that another thread is about to add.
  bool needed = seems_polled || count > pending || drain_next;
  for (uint32_t position = head; position != head + pending; ++position) {
    const io_uring_sqe* const entry = queues.Entry(position);
    if (entry == nullptr) break;
    if ((entry->flags & IOSQE_CQE_SKIP_SUCCESS) != 0 && !library_skips && !program_skips)
      program_skips = true;
    needed = needed || MayConcern(*entry);
  }
  return needed;
}

Status Ring::KeepDescriptor(int fd) {
  if (own.valid()) return {};
  TRY_ASSIGN(KernelFd copy, OpenKernel(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0));
  TRY_ASSIGN(own, client::OwnFd::Keep(std::move(copy)));
  return {};
}

Result<Flights*> Ring::MakeFlights() {
  if (flights != nullptr) return flights.load();
  TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(sizeof(Flights)));
  auto* const made = new (pages.get()) Flights(mutex, own);
  if (Status opened = made->Open(); !opened.ok()) {
    made->~Flights();
    return opened;
  }
  pages.Release();
  return flights = made;
}

bool ForgetRingRequests() {
  bool any = false;
  for (int fd = 0; fd < static_cast<int>(Sidecars::end); ++fd) {
    Ring* const ring = Sidecars::Peek<Ring>(fd);
    if (ring == nullptr) continue;
    any = true;
    new (&ring->mutex) client::Mutex;
    ring->fixed = {};
    if (Flights* const flights = ring->flights.exchange(nullptr)) flights->side().Close();
  }
  return any;
}

}  // namespace evfs::posix
