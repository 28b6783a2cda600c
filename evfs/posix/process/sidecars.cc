#include "evfs/posix/process/sidecars.h"

namespace evfs::posix {
namespace {

// Under Exclusive.
constinit Sidecar* first_free = nullptr;

}  // namespace

EVFS_TABLE constinit DescriptorTable::ByFd<Sidecar*> Sidecars::entries{};

bool Sidecar::Retain() {
  uint32_t seen = uses.load();
  while (seen != 0 && !uses.compare_exchange_weak(seen, seen + 1)) {
  }
  return seen != 0;
}

void Sidecar::Release() {
  if (uses.fetch_sub(1) != 1) return;
  kind->end(*this);
  const client::Exclusive exclusive;
  next_free = std::exchange(first_free, this);
}

Result<void*> Sidecars::TakeRoom() {
  const client::Exclusive exclusive;
  if (first_free != nullptr) return std::exchange(first_free, first_free->next_free);
  TRY_ASSIGN(client::Pages page, client::Pages::Allocate(kPageBytes));
  return page.Release();
}

Status Sidecars::Install(int fd, Sidecar& sidecar) {
  if (Process::current()->parent != nullptr) return {};
  TRY(MakeRoom(fd));
  shm::SessionMemory::Raise(end, fd + 1);
  Replace(fd, sidecar.Retain() ? &sidecar : nullptr);
  return {};
}

void Sidecars::Replace(int fd, Sidecar* sidecar) {
  if (Sidecar* const old = std::atomic_ref(entries[fd]).exchange(sidecar)) old->Release();
}

}  // namespace evfs::posix
