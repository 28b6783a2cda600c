// mmap and its family. The kernel maps a memfd that the engine keeps in step with the file.

#include "evfs/client/data/file_io.h"
#include "evfs/client/data/pins.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/intercept/code.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/maps/memfds.h"
#include "evfs/posix/maps/paging.h"
#include "evfs/posix/maps/userfault.h"

namespace evfs::posix {
namespace {

using client::Exclusive;

// Lets other threads go on while the engine works.
class [[nodiscard]] Unlocked {
 public:
  Unlocked() { Exclusive::Leave(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() { Exclusive::Enter(); }
};

// Makes a call that unmaps what is at [start, end), or maps something else there.
template <typename Replace>
Outcome Replacing(uintptr_t start, uintptr_t end, Replace replace) {
  TRY(mappings.MakeRoom());
  if (start % kPageBytes != 0) return replace();
  if (start < end && mappings.AnyPaged(reinterpret_cast<void*>(start), end - start))
    NoteRemapping();
  Unwatch(start, end);
  Outcome outcome = replace();
  outcome.ok() ? mappings.Remove(start, end) : WatchAgain(start, end);
  return outcome;
}

Outcome MapInKernel(const RoutedSyscall& routed, int protection, int flags, int fd) {
  const uintptr_t wanted = routed[0];
  TRY_ASSIGN(
      const long start,
      Replacing(wanted, (flags & MAP_FIXED) != 0 ? PagesEnd(wanted, routed[1]) : wanted, [&] {
        return TryKernel(SYS_mmap, wanted, routed[1].value, protection, flags, fd, routed[5].value);
      }));
  // It may have been unmapped behind the library's back.
  mappings.Remove(start, PagesEnd(start, routed[1]));
  return start;
}

// Any access to a hole of a paged mapping that is not yet active would make it a page of zeroes.
Outcome Place(const RoutedSyscall& routed, Mapping mapping, int memfd) {
  const int protection = routed[2];
  int flags = routed[3];
  if (mapping.paged) flags &= ~(MAP_POPULATE | MAP_LOCKED);
  const bool hidden =
      mapping.paged && ((flags & MAP_FIXED) != 0 || client::Pages::future_locking != 0);
  if (hidden) NoteRemapping();
  TRY_ASSIGN(const long start, MapInKernel(routed, hidden ? PROT_NONE : protection, flags, memfd));
  mapping.start += start;
  mapping.end += start;
  Status placed = Activate(mapping);
  if (placed.ok() && !mapping.file->AddMapping()) placed = Status(EBADF);
  if (placed.ok()) mappings.Add(mapping);
  if (placed.ok() && hidden) {
    placed = TryKernel(SYS_mprotect, start, mapping.bytes(), protection).status();
  }
  if (placed.ok()) return start;
  (void)Replacing(mapping.start, mapping.end,
                  [&] { return TryKernel(SYS_munmap, start, mapping.bytes()); });
  return placed;
}

// Under Exclusive, with a mapping of the file counted.
Outcome MapFile(const RoutedSyscall& routed, const Mapping& mapping) {
  Attachment& attachment = mapping.file->attachment();
  const shm::NodeId node = mapping.file->node();
  if (mapping.paged) CatchFaults();
  for (bool prepared = mapping.paged && mapping.stores != Stores::kHashed;; prepared = true) {
    if (const int memfd = FindMemfd(attachment, node); prepared && memfd >= 0) {
      return Place(routed, mapping, memfd);
    }
    FetchedMemfd fetched;
    {
      const Unlocked unlocked;
      TRY(Prepare(mapping));
      if (FindMemfd(attachment, node) >= 0) continue;
      TRY_ASSIGN(fetched, FetchMemfd(attachment, node));
    }
    Outcome start = Place(routed, mapping, fetched.fd.get());
    KeepMemfd(attachment, node, std::move(fetched));
    return start;
  }
}

// A library may make system calls of its own, which could not wait for its pages, and it should
// outlast the engine. Filling a small one costs little.
bool IsSmallLibrary(File& file, int flags) {
  constexpr uint64_t kMaxBytes = 8 * kMiB;
  if ((flags & MAP_DENYWRITE) == 0) return false;
  const Result<uint64_t> size_bytes = client::SizeOf(file);
  return size_bytes.ok() && *size_bytes <= kMaxBytes;
}

// Linux reports no failure of these but that of the limit on locked memory.
Status FinishPaged(uintptr_t start, size_t bytes, int flags) {
  if ((flags & MAP_LOCKED) != 0 || client::Pages::future_locking != 0) {
    if (IsFailure(Kernel(SYS_mlock2, start, bytes, MLOCK_ONFAULT))) return Status(EAGAIN);
    (void)LockPages(
        start, bytes,
        (flags & MAP_LOCKED) == 0 && (client::Pages::future_locking & MCL_ONFAULT) != 0);
  } else if ((flags & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE) {
    (void)Populate(start, start + bytes, shm::kCallAhead);
    Kernel(SYS_madvise, start, bytes, MADV_POPULATE_READ);
  }
  return {};
}

Outcome UnmapRange(uintptr_t start, size_t bytes) {
  const Exclusive exclusive;
  return Replacing(start, PagesEnd(start, bytes),
                   [=] { return TryKernel(SYS_munmap, start, bytes); });
}

Outcome Map(RoutedSyscall& routed) {
  const size_t bytes = RoundUp(routed[1].value, kPageBytes);
  const int protection = routed[2];
  const int flags = routed[3];
  const uint64_t offset_bytes = routed[5];
  TRY_ASSIGN(File * file,
             UsableFile((flags & MAP_ANONYMOUS) != 0 ? -1 : static_cast<int>(routed[4])));
  if (file == nullptr) {
    const Exclusive exclusive;
    return MapInKernel(routed, protection, flags, routed[4]);
  }
  const int type = flags & MAP_TYPE;
  const bool shared = type == MAP_SHARED || type == MAP_SHARED_VALIDATE;
  const bool writable = shared && (protection & PROT_WRITE) != 0;
  if (offset_bytes % kPageBytes != 0 || routed[1].value == 0 || (!shared && type != MAP_PRIVATE)) {
    return Status(EINVAL);
  }
  if (bytes == 0 || bytes > shm::kMaxFileBytes) return Status(ENOMEM);
  if (offset_bytes > INT64_MAX - bytes) return Status(EOVERFLOW);
  if (!file->readable() || (writable && !file->writable())) return Status(EACCES);
  if (!file->regular()) return Status(ENODEV);

  Mapping mapping{.end = bytes,
                  .offset_bytes = offset_bytes,
                  .file = file,
                  .paged = !IsSmallLibrary(*file, flags) && CanPage(file->attachment())};
  mapping.stores = writable ? StoresFor(mapping) : shared ? Stores::kNone : Stores::kPrivate;
  Outcome start = Status(EBADF);
  if (const Exclusive exclusive; file->AddMapping()) {
    start = MapFile(routed, mapping);
    file->RemoveMapping();
  }
  if (!start.ok() || !mapping.paged) return start;
  const Status finished = FinishPaged(*start, bytes, flags);
  if (!finished.ok()) (void)UnmapRange(*start, bytes);
  return finished.ok() ? start : finished;
}

bool MapsCode(const Syscall& call) {
  return (call.Arg<int>(2) & PROT_EXEC) != 0 &&
         (call.Arg<int>(3) & (MAP_TYPE | MAP_ANONYMOUS)) == MAP_PRIVATE;
}

Outcome MapAndIntercept(RoutedSyscall& routed) {
  TRY_ASSIGN(const long start, Map(routed));
  if (!MapsCode(routed.call)) return start;
  const Exclusive exclusive;
  const std::span bytes(reinterpret_cast<uint8_t*>(start), routed.call.Arg<size_t>(1));
  InterceptMappedCode({bytes, routed[5], routed[2]}, routed[4]);
  return start;
}

Outcome Protect(RoutedSyscall& routed) {
  const uintptr_t start = routed[0];
  const Exclusive exclusive;
  if (start % kPageBytes != 0) return Status(EINVAL);
  TRY(mappings.MakeRoom());
  TRY(mappings.Edit(start, PagesEnd(start, routed[1]), [](Mapping& mapping) {
    if (mapping.stores != Stores::kNone) return Status();
    if (!mapping.file->writable()) return Status(EACCES);
    Mapping writable = mapping;
    writable.stores = StoresFor(mapping);
    TRY(writable.stores == Stores::kHashed ? Prepare(writable) : Activate(writable));
    mapping.stores = writable.stores;
    return Status();
  }));
  return routed.RunInKernel();
}

// What mremap() makes of `old`, wherever that will be. It may have to be filled first.
Result<Mapping> PrepareResized(const Mapping& old, size_t new_bytes) {
  Mapping mapping = old;
  mapping.end = old.start + new_bytes;
  mapping.pin = nullptr;
  if (mapping.stores == Stores::kHashed) mapping.stores = StoresFor(mapping);
  const Unlocked unlocked;
  if (!mapping.paged || mapping.stores == Stores::kHashed) TRY(Prepare(mapping));
  if (old.pin == nullptr) return mapping;
  // The kernel fills a locked mapping that it has moved, before that is active again.
  mapping.pin = client::TakePin(*old.file, old.offset_bytes, new_bytes);
  const Status filled =
      old.file->attachment().Call(mapping.MakeCall(shm::CallKind::kFault)).status();
  if (filled.ok() || filled.code() == ENXIO) return mapping;
  client::ReleasePins(mapping.pin);
  return Status(EAGAIN);
}

// With a mapping of the file counted, if there is one.
Outcome Resize(RoutedSyscall& routed, std::optional<Mapping> mapping) {
  const uintptr_t old_start = routed[0];
  const uintptr_t old_end = PagesEnd(old_start, routed[1]);
  const size_t new_bytes = RoundUp(routed[2].value, kPageBytes);
  const int flags = routed[3];
  const uintptr_t target = (flags & MREMAP_FIXED) != 0 ? routed[4].value : 0;
  const bool was_watched = mapping && mapping->stores == Stores::kWatched;
  if (mapping) {
    TRY_ASSIGN(mapping, PrepareResized(*mapping, new_bytes));
  }
  const uintptr_t kept_end = std::min(old_end, PagesEnd(old_start, new_bytes));
  const Outcome start = Replacing(target, target != 0 ? PagesEnd(target, new_bytes) : 0, [&] {
    return Replacing(kept_end, old_end, [&] { return routed.RunInKernel(); });
  });
  if (!start.ok() && mapping) client::ReleasePins(mapping->pin);
  if (!start.ok() || !mapping) return start;

  mapping->start = *start;
  mapping->end = *start + new_bytes;
  const bool stayed = mapping->start == old_start;
  // The old watch goes only after the new one is there, so that no sync misses a store.
  const Mapping fresh = mapping->Within(stayed && was_watched ? kept_end : 0, UINTPTR_MAX);
  const Status active = fresh.start < fresh.end ? Activate(fresh) : Status();
  if (!stayed && (flags & MREMAP_DONTUNMAP) == 0) {
    Unwatch(old_start, kept_end);
    mappings.Remove(old_start, kept_end);
  }
  mappings.Replace(*mapping);
  // Then the engine has gone, or the kernel has no memory. The old one cannot be brought back.
  if (!active.ok() && !RaiseOnMissing(fresh.start, fresh.bytes(), /*watched=*/false).ok()) {
    Kernel(SYS_mprotect, fresh.start, fresh.bytes(), PROT_NONE);
  }
  return start;
}

Outcome Remap(RoutedSyscall& routed) {
  const uintptr_t old_start = routed[0];
  if (old_start % kPageBytes != 0 || routed[2].value <= 0) return Status(EINVAL);
  const Exclusive exclusive;
  const std::optional<Mapping> old = mappings.First(old_start, old_start + kPageBytes);
  if (old && !old->file->AddMapping()) return Status(EFAULT);
  Outcome start = Resize(routed, old);
  if (old) old->file->RemoveMapping();
  return start;
}

Outcome SyncMapped(RoutedSyscall& routed) {
  TRY(routed.RunInKernel());
  // Otherwise Linux, too, leaves the pages to its write-back.
  if ((static_cast<int>(routed[2]) & MS_SYNC) == 0) return 0;
  return Done(
      mappings.ForEachIn(routed[0], PagesEnd(routed[0], routed[1]), [](const Mapping& part) {
        if (part.stores == Stores::kPrivate) return Status();
        return part.file->attachment()
            .Call(part.MakeCall(shm::CallKind::kSync, shm::kCallDataOnly))
            .status();
      }));
}

Verdict ScreenMap(const Route& route, Syscall& call) {
  const int flags = call.Arg<int>(3);
  if (MapsCode(call)) return Verdict::kServe;
  if ((flags & MAP_ANONYMOUS) == 0 && Concerns(call.Arg<int>(4))) return Verdict::kServe;
  return (flags & MAP_FIXED) != 0 ? ScreenMapped(route, call) : Verdict::kPass;
}

Verdict ScreenProtect(const Route& route, Syscall& call) {
  return (call.Arg<int>(2) & PROT_WRITE) != 0 ? ScreenMapped(route, call) : Verdict::kPass;
}

Verdict ScreenRemap(const Route& route, Syscall& call) {
  const auto target = call.Arg<uintptr_t>(4);
  if ((call.Arg<int>(3) & MREMAP_FIXED) != 0 &&
      mappings.First(target, PagesEnd(target, call.Arg<size_t>(2)))) {
    return Verdict::kServe;
  }
  return ScreenMapped(route, call);
}

constexpr Route kRoutes[] = {
    {SYS_mmap, ScreenMap, MapAndIntercept},
    {SYS_munmap, ScreenMapped, [](RoutedSyscall& r) { return UnmapRange(r[0], r[1]); }},
    {SYS_mprotect, ScreenProtect, Protect},
    {SYS_pkey_mprotect, ScreenProtect, Protect},
    {SYS_mremap, ScreenRemap, Remap},
    {SYS_msync, ScreenMapped, SyncMapped},
    // The kernel would map other parts of the memfd, of which the engine knows nothing.
    {SYS_remap_file_pages, ScreenMapped, [](RoutedSyscall&) -> Outcome { return Status(EINVAL); }},
};

}  // namespace

Routes MappingRoutes() { return kRoutes; }

Verdict ScreenMapped(const Route&, Syscall& call) {
  const auto start = call.Arg<uintptr_t>(0);
  return ServeIf(
      mappings.First(start, PagesEnd(start, std::max<size_t>(call.Arg<size_t>(1), 1))).has_value());
}

}  // namespace evfs::posix
