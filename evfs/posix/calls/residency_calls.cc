// Advice on mappings, and locks on their pages. mincore() needs nothing: a memfd has just the pages
// that are in memory.

#include <linux/falloc.h>

#include "evfs/client/data/pins.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/maps/lock_all.h"
#include "evfs/posix/maps/paging.h"

namespace evfs::posix {
namespace {

using client::Exclusive;

template <typename Change>
Outcome AdviseAndNote(RoutedSyscall& routed, uintptr_t start, uintptr_t end, Change change) {
  const Exclusive exclusive;
  TRY(mappings.MakeRoom());
  Outcome advised = routed.RunInKernel();
  // With a gap in the range, the kernel takes the advice for all else.
  if (!advised.ok() && advised.code() != ENOMEM) return advised;
  TRY(mappings.Edit(start, end, [&](Mapping& mapping) {
    change(mapping);
    return Status();
  }));
  return advised;
}

// Gives the advice to the kernel for the parts between mappings, and those to `serve`.
template <typename Serve>
Status AdviseInParts(uintptr_t start, uintptr_t end, int advice, Serve serve) {
  TRY(mappings.ForEachIn(start, end, [&](const Mapping& part) {
    TRY(TryKernel(SYS_madvise, start, part.start - start, advice));
    start = part.end;
    return serve(part);
  }));
  return TryKernel(SYS_madvise, start, end - start, advice).status();
}

Status Remove(const Mapping& part) {
  if (part.stores == Stores::kPrivate || !part.file->writable()) return Status(EACCES);
  if (part.pin != nullptr) return Status(EINVAL);
  return client::Allocate(*part.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                          static_cast<int64_t>(part.offset_bytes),
                          static_cast<int64_t>(part.bytes()));
}

Status PopulateInSteps(const Mapping& mapping, int advice) {
  for (uintptr_t at = mapping.start; at < mapping.end; at += kMiB) {
    const Mapping step = mapping.Within(at, at + kMiB);
    shm::Pin* const pin = client::TakePin(*step.file, step.offset_bytes, step.bytes());
    // Then the kernel gives EFAULT.
    (void)Populate(step.start, step.end);
    const Status mapped = TryKernel(SYS_madvise, step.start, step.bytes(), advice).status();
    client::ReleasePins(pin);
    TRY(mapped);
  }
  return {};
}

Outcome Advise(RoutedSyscall& routed) {
  const uintptr_t start = routed[0];
  const uintptr_t end = PagesEnd(start, routed[1]);
  const int advice = routed[2];
  if (start % kPageBytes != 0) return Status(EINVAL);
  switch (advice) {
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
      return AdviseAndNote(routed, start, end, [=](Mapping& mapping) { mapping.advice = advice; });
    case MADV_DONTFORK:
    case MADV_DOFORK:
      return AdviseAndNote(routed, start, end, [=](Mapping& mapping) {
        mapping.left_out_of_forks = advice == MADV_DONTFORK;
      });
    case MADV_WILLNEED:
      TRY(Populate(start, end, shm::kCallAhead | shm::kCallNoReply));
      return routed.RunInKernel();
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED: {
      // The page tables that go may have shown stores.
      const Exclusive exclusive;
      Outcome dropped = routed.RunInKernel();
      WatchAgain(start, end);
      return dropped;
    }
    case MADV_REMOVE:
      return Done(AdviseInParts(start, end, advice, Remove));
    case MADV_POPULATE_READ:
    case MADV_POPULATE_WRITE:
      return Done(AdviseInParts(
          start, end, advice, [=](const Mapping& part) { return PopulateInSteps(part, advice); }));
    default:
      return Outside();
  }
}

Outcome Lock(uintptr_t start, size_t bytes, int flags) {
  // So the kernel refuses what it must before anything is read.
  TRY(TryKernel(SYS_mlock2, start, bytes, flags | MLOCK_ONFAULT));
  return Done(LockPages(start, bytes, flags != 0));
}

Outcome Unlock(RoutedSyscall& routed, uintptr_t start, uintptr_t end) {
  const Exclusive exclusive;
  TRY(routed.RunInKernel());
  if (routed.call.number == SYS_munlockall) client::Pages::future_locking = 0;
  return Done(SetLocked(RoundDown(start, kPageBytes), end, false));
}

Outcome LockAll(RoutedSyscall& routed) {
  const int flags = routed[0];
  {
    const Exclusive exclusive;
    TRY(LockProgramMemory(flags));
  }
  if ((flags & MCL_CURRENT) == 0) return 0;
  return Done(mappings.ForEachIn(0, UINTPTR_MAX, [flags](const Mapping& mapping) {
    // Like Linux, it passes over what cannot be read.
    if (mapping.paged) (void)LockPages(mapping.start, mapping.bytes(), (flags & MCL_ONFAULT) != 0);
    return Status();
  }));
}

constexpr Route kRoutes[] = {
    {SYS_madvise, ScreenMapped, Advise},
    {SYS_mlock, ScreenMapped, [](RoutedSyscall& r) { return Lock(r[0], r[1], 0); }},
    {SYS_mlock2, ScreenMapped, [](RoutedSyscall& r) { return Lock(r[0], r[1], r[2]); }},
    {SYS_munlock, ScreenMapped,
     [](RoutedSyscall& r) { return Unlock(r, r[0], PagesEnd(r[0], r[1])); }},
    {SYS_mlockall, ScreenNothing, LockAll},
    {SYS_munlockall, ScreenNothing, [](RoutedSyscall& r) { return Unlock(r, 0, UINTPTR_MAX); }},
};

}  // namespace

Routes ResidencyRoutes() { return kRoutes; }

Status LockPages(uintptr_t start, size_t bytes, bool on_fault) {
  const uintptr_t end = PagesEnd(start, bytes);
  start = RoundDown(start, kPageBytes);
  {
    const Exclusive exclusive;
    TRY(SetLocked(start, end, true));
  }
  if (on_fault) return {};
  if (Populate(start, end).ok()) return TryKernel(SYS_mlock, start, end - start).status();
  const Exclusive exclusive;
  Kernel(SYS_munlock, start, end - start);
  TRY(SetLocked(start, end, false));
  return Status(ENOMEM);
}

}  // namespace evfs::posix
