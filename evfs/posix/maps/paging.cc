#include "evfs/posix/maps/paging.h"

#include "evfs/client/data/pins.h"
#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/maps/memfds.h"
#include "evfs/posix/maps/userfault.h"

namespace evfs::posix {
namespace {

using shm::CallKind;

Status Call(const Mapping& mapping, CallKind kind, uint32_t flags = 0) {
  return mapping.file->attachment().Call(mapping.MakeCall(kind, flags)).status();
}

// The child must not fill a hole with zeroes, which every other process would take for the file.
Status Inherit(Mapping& mapping) {
  if (!mapping.paged || Activate(mapping).ok()) return {};
  if (!mapping.file->attachment().alive() &&
      RaiseOnMissing(mapping.start, mapping.bytes(), /*watched=*/false).ok()) {
    return {};
  }
  mapping.paged = false;
  if (mapping.stores == Stores::kWatched) mapping.stores = Stores::kHashed;
  if (const Status filled = Prepare(mapping); !filled.ok()) {
    Complain("cannot take over a mapping of the parent's: ", filled.message(),
             "; check 'ulimit -a'. Any use of it will raise SIGSEGV");
    Kernel(SYS_mprotect, mapping.start, mapping.bytes(), PROT_NONE);
  }
  return {};
}

}  // namespace

Stores StoresFor(const Mapping& mapping) {
  // Hashing so little costs less than the faults and calls of a watch, and a fork needs no call.
  constexpr size_t kMaxHashedBytes = 64 * kKiB;
  return mapping.paged && mapping.bytes() > kMaxHashedBytes ? Stores::kWatched : Stores::kHashed;
}

Status Prepare(const Mapping& mapping) {
  return Call(mapping, CallKind::kMap,
              (mapping.paged ? shm::kCallPaged : 0) |
                  (mapping.stores == Stores::kHashed ? shm::kCallWritable : 0));
}

Status Activate(const Mapping& mapping) {
  if (!mapping.paged) return {};
  const bool watched = mapping.stores == Stores::kWatched;
  TRY(RaiseOnMissing(mapping.start, mapping.bytes(), watched));
  if (!watched) return {};
  SharePageTables(mapping.file->attachment());
  return Call(mapping, CallKind::kWatch, shm::kCallWritable);
}

void Unwatch(uintptr_t start, uintptr_t end) {
  (void)mappings.ForEachIn(start, end, [](const Mapping& part) {
    // If this fails, the engine has gone.
    if (part.stores == Stores::kWatched) (void)Call(part, CallKind::kUnwatch);
    return Status();
  });
}

void WatchAgain(uintptr_t start, uintptr_t end) {
  (void)mappings.ForEachIn(start, end, [](const Mapping& part) {
    if (part.stores == Stores::kWatched) (void)Call(part, CallKind::kWatch);
    return Status();
  });
}

Status Populate(uintptr_t start, uintptr_t end, uint32_t flags) {
  return mappings.ForEachIn(start, end, [flags](const Mapping& part) {
    if (!part.paged) return Status();
    if ((flags & shm::kCallNoReply) == 0) {
      const Status filled = Call(part, CallKind::kFault, flags);
      return filled.code() == ENXIO ? Status() : filled;
    }
    const client::QueuePairLease queue_pair =
        part.file->attachment().TakeQueuePair(client::QueuePairUse::kDevice);
    TRY(queue_pair->Send(part.MakeCall(CallKind::kFault, flags)));
    queue_pair->WakeEngine();
    return Status();
  });
}

bool ServeFault(uintptr_t address) {
  const std::optional<Mapping> page =
      mappings.First(RoundDown(address, kPageBytes), PagesEnd(address, 1));
  if (!page || !page->paged) return false;
  const shm::Call fault = {.kind = CallKind::kFault, .mode = page->advice};
  return page->file->attachment().Call(page->file->MakeCall(fault, page->offset_bytes)).ok();
}

Status SetLocked(uintptr_t start, uintptr_t end, bool locked) {
  TRY(mappings.MakeRoom());
  return mappings.Edit(start, end, [locked](Mapping& mapping) {
    if (!locked) client::ReleasePins(std::exchange(mapping.pin, nullptr));
    if (!locked || !mapping.paged || mapping.pin != nullptr) return Status();
    mapping.pin = client::TakePin(*mapping.file, mapping.offset_bytes, mapping.bytes());
    return Status(mapping.pin != nullptr ? 0 : ENOMEM);
  });
}

void InheritMappings() {
  if (client::Pages::future_locking != 0) client::Pages::future_locking = 0;
  ForgetWindows();
  ForgetUserfault();
  if (!mappings.First(0, UINTPTR_MAX)) return;
  (void)mappings.Edit(0, UINTPTR_MAX, [](Mapping& mapping) {
    // The pins are the parent's.
    mapping.pin = nullptr;
    return mapping.left_out_of_forks ? Status() : Inherit(mapping);
  });
  (void)mappings.ForEachIn(0, UINTPTR_MAX, [](const Mapping& mapping) {
    if (mapping.left_out_of_forks) mappings.Remove(mapping.start, mapping.end);
    return Status();
  });
}

}  // namespace evfs::posix
