// mmap and its family. The kernel maps a memfd that the engine keeps in step with the file.

#include "evfs/client/data/file_io.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/route.h"
#include "evfs/posix/process/mappings.h"

namespace evfs::posix {
namespace {

using client::Exclusive;

size_t WholePages(size_t bytes) { return RoundUp(bytes, kPageBytes); }

Status Fill(File& file, uint64_t offset_bytes, uint64_t bytes, bool writable) {
  const shm::Call call = {.kind = shm::CallKind::kMap,
                          .flags = writable ? shm::kCallWritable : 0,
                          .length_bytes = bytes};
  return file.attachment().Call(file.MakeCall(call, offset_bytes)).status();
}

// The caller has counted the mapping.
Outcome MapFile(const RoutedSyscall& routed, File& file, bool shared) {
  const size_t bytes = WholePages(routed[1]);
  const int protection = routed[2];
  const Sharing sharing = !shared                          ? Sharing::kPrivate
                          : (protection & PROT_WRITE) != 0 ? Sharing::kWritable
                                                           : Sharing::kReadOnly;
  TRY(Fill(file, routed[5], bytes, sharing == Sharing::kWritable));
  TRY_ASSIGN(const client::Greeting greeting,
             file.attachment().Greet({.kind = shm::HelloKind::kMapping, .node = file.node()}));
  const std::array<long, 6>& args = routed.call.args;
  TRY_ASSIGN(const long start, TryKernel(SYS_mmap, args[0], args[1], args[2], args[3],
                                         greeting.regions[0].get(), args[5]));
  mappings.Remove(start, bytes);
  mappings.Add(start, bytes, file, routed[5], sharing);
  return start;
}

Outcome Map(RoutedSyscall& routed) {
  const size_t bytes = WholePages(routed[1]);
  const int protection = routed[2];
  const int flags = routed[3];
  const uint64_t offset_bytes = routed[5];
  const Exclusive exclusive;
  if (!mappings.HasRoom()) return Status(ENOMEM);
  TRY_ASSIGN(File * file,
             UsableFile((flags & MAP_ANONYMOUS) != 0 ? -1 : static_cast<int>(routed[4])));
  if (file == nullptr) {
    TRY_ASSIGN(const long start, routed.RunInKernel());
    mappings.Remove(start, bytes);
    return start;
  }
  const int type = flags & MAP_TYPE;
  const bool shared = type == MAP_SHARED || type == MAP_SHARED_VALIDATE;
  if (offset_bytes % kPageBytes != 0 || routed[1].value == 0 || (!shared && type != MAP_PRIVATE)) {
    return Status(EINVAL);
  }
  if (bytes == 0 || bytes > shm::kMaxFileBytes) return Status(ENOMEM);
  if (offset_bytes > INT64_MAX - bytes) return Status(EOVERFLOW);
  if (!file->readable() || (shared && (protection & PROT_WRITE) != 0 && !file->writable())) {
    return Status(EACCES);
  }
  if (!file->regular()) return Status(ENODEV);
  if (!file->AddMapping()) return Status(EBADF);
  Outcome start = MapFile(routed, *file, shared);
  if (!start.ok()) file->RemoveMapping();
  return start;
}

Outcome Unmap(RoutedSyscall& routed) {
  const Exclusive exclusive;
  if (!mappings.HasRoom()) return Status(ENOMEM);
  TRY(routed.RunInKernel());
  mappings.Remove(routed[0], WholePages(routed[1]));
  return 0;
}

Outcome Protect(RoutedSyscall& routed) {
  const Exclusive exclusive;
  TRY(mappings.ForEachIn(routed[0], WholePages(routed[1]),
                         [](Mapping& mapping, uint64_t offset_bytes, size_t bytes) {
                           if (mapping.sharing == Sharing::kPrivate) return Status();
                           if (!mapping.file->writable()) return Status(EACCES);
                           mapping.sharing = Sharing::kWritable;
                           return Fill(*mapping.file, offset_bytes, bytes, /*writable=*/true);
                         }));
  return routed.RunInKernel();
}

Outcome Remap(RoutedSyscall& routed) {
  const uintptr_t old_start = routed[0];
  const size_t old_bytes = WholePages(routed[1]);
  const size_t new_bytes = WholePages(routed[2]);
  const Exclusive exclusive;
  if (!mappings.HasRoom()) return Status(ENOMEM);
  Mapping moved;
  TRY(mappings.ForEachIn(old_start, 1, [&](Mapping& mapping, uint64_t offset_bytes, size_t) {
    moved = mapping;
    moved.offset_bytes = offset_bytes;
    if (new_bytes <= old_bytes) return Status();
    return Fill(*mapping.file, offset_bytes, new_bytes, mapping.sharing == Sharing::kWritable);
  }));
  TRY_ASSIGN(const long start, routed.RunInKernel());
  const bool of_file = moved.file != nullptr && moved.file->AddMapping();
  if (old_bytes != 0 && (static_cast<int>(routed[3]) & MREMAP_DONTUNMAP) == 0) {
    mappings.Remove(old_start, old_bytes);
  }
  mappings.Remove(start, new_bytes);
  if (of_file) mappings.Add(start, new_bytes, *moved.file, moved.offset_bytes, moved.sharing);
  return start;
}

Outcome SyncMapped(RoutedSyscall& routed) {
  TRY(routed.RunInKernel());
  // Otherwise Linux, too, leaves the pages to its write-back.
  if ((static_cast<int>(routed[2]) & MS_SYNC) == 0) return 0;
  const uintptr_t end = routed[0].value + WholePages(routed[1]);
  // One file at a time, so that the lock is not held while the device works.
  for (uintptr_t start = routed[0]; start < end;) {
    File* file = nullptr;
    {
      const Exclusive exclusive;
      const Mapping* first = nullptr;
      TRY(mappings.ForEachIn(start, end - start, [&](Mapping& mapping, uint64_t, size_t) {
        if (mapping.sharing == Sharing::kPrivate) return Status();
        if (first == nullptr || mapping.start < first->start) first = &mapping;
        return Status();
      }));
      if (first == nullptr || !first->file->Retain()) break;
      file = first->file;
      start = first->end;
    }
    const Status synced = client::Sync(*file, /*data_only=*/true);
    file->Release();
    TRY(synced);
  }
  return 0;
}

bool RangeIsMapped(const Syscall& call) {
  return mappings.Overlaps(call.Arg<uintptr_t>(0), std::max<size_t>(call.Arg<size_t>(1), 1));
}

Verdict ScreenRange(const Route&, Syscall& call) { return ServeIf(RangeIsMapped(call)); }

Verdict ScreenMap(const Route&, Syscall& call) {
  const int flags = call.Arg<int>(3);
  return ServeIf(((flags & MAP_ANONYMOUS) == 0 && Concerns(call.Arg<int>(4))) ||
                 ((flags & MAP_FIXED) != 0 && RangeIsMapped(call)));
}

Verdict ScreenProtect(const Route&, Syscall& call) {
  return ServeIf((call.Arg<int>(2) & PROT_WRITE) != 0 && RangeIsMapped(call));
}

Verdict ScreenRemap(const Route&, Syscall& call) {
  return ServeIf(RangeIsMapped(call) ||
                 ((call.Arg<int>(3) & MREMAP_FIXED) != 0 &&
                  mappings.Overlaps(call.Arg<uintptr_t>(4), call.Arg<size_t>(2))));
}

constexpr Route kRoutes[] = {
    {SYS_mmap, ScreenMap, Map},
    {SYS_munmap, ScreenRange, Unmap},
    {SYS_mprotect, ScreenProtect, Protect},
    {SYS_pkey_mprotect, ScreenProtect, Protect},
    {SYS_mremap, ScreenRemap, Remap},
    {SYS_msync, ScreenRange, SyncMapped},
};

}  // namespace

Routes MappingRoutes() { return kRoutes; }

}  // namespace evfs::posix
