#include "evfs/engine/tickets.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>

namespace evfs::engine {

Result<UniqueFd> Tickets::Issue(const shm::Ticket& ticket) {
  // So that the kernel's queue holds the ends of all.
  constexpr size_t kMaxTickets = 4096;
  if (holders_.size() == kMaxTickets) return Status(ETOOMANYREFS);
  if (!ends_.valid()) ends_ = UniqueFd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  const UniqueFd memory(ends_.valid() ? memfd_create("evfs-ticket", MFD_CLOEXEC) : -1);
  if (!memory.valid()) return Status(errno);
  const std::string path = fmt::format("/proc/self/fd/{}", memory.get());
  const int watch = inotify_add_watch(fd(), path.c_str(), IN_DELETE_SELF);
  if (watch < 0 || futimens(memory.get(), ticket.times().data()) != 0 ||
      fchmod(memory.get(), 0) != 0) {
    return Status(errno);
  }
  UniqueFd issued(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!issued.valid()) return Status(errno);

  TRY_ASSIGN(Session * holder, sessions_.Attach(/*lock_owner=*/0));
  holders_[watch] = holder;
  holder->region.CloseFd();
  holder->shared.pid = shm::SessionMemory::kNoProcess;
  holder->shared.reference_count = 1;
  holder->shared.references[0].description = ticket.description;
  holder->shared.references[0].Hold(ticket.node);
  return issued;
}

void Tickets::Collect() {
  for (inotify_event event; read(fd(), &event, sizeof(event)) > 0;) {
    if (const auto gone = holders_.extract(event.wd)) sessions_.Detach(*gone.mapped());
  }
}

}  // namespace evfs::engine
