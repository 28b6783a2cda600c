// The calls that are reached in more than one way: by a route, as an exported function, or as a
// part of another call.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "evfs/client/data/file_io.h"
#include "evfs/posix/calls/route.h"

namespace evfs::posix {

// Gives a descriptor.
Outcome Open(Path& path, int flags, mode_t mode);
Outcome Close(int fd);
// Has the kernel copy the first argument, and makes the copy stand for the same thing.
Outcome Duplicate(RoutedSyscall& routed);
// Whether it is an inotify instance that has had a watch in a mount.
bool WatchesMount(int fd);
// For any call that needs a file, and has a descriptor of the kernel's.
Outcome ServeWithSidecar(RoutedSyscall& routed);
// fcntl() with F_SETLK, F_SETLKW or their like for open files.
Outcome SetLock(File& file, int command, const struct flock* range);
// With unlinkat's and renameat2's flags.
Outcome Remove(Path& path, int flags);
Outcome Rename(Path& from_path, Path& to_path, uint32_t flags);

Outcome Stat(Path& path, struct stat* out, int flags);
Outcome StatFile(File& file, struct stat* out);

inline bool SetsLock(int command) {
  return command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
         command == F_OFD_SETLKW;
}

// The file has passed CheckUsable(). The offset is not negative, or is client::kOwnOffset.
Outcome Read(File& file, void* buffer, size_t bytes, int64_t offset_bytes);
Outcome Write(File& file, const void* buffer, size_t bytes, int64_t offset_bytes);
// `rw_flags` are preadv2's.
Outcome ReadVector(File& file, const iovec* pieces, long count, int64_t offset_bytes, int rw_flags);
Outcome WriteVector(File& file, const iovec* pieces, long count, int64_t offset_bytes,
                    int rw_flags);

// Whether a direct transfer needs no more checks, and so may be left in flight.
bool MayBeInFlight(const File& file, const iovec& buffer, uint64_t offset_bytes, int rw_flags);

// EFBIG and SIGXFSZ if RLIMIT_FSIZE forbids a file to grow to this size.
Status CheckGrowth(uint64_t old_bytes, uint64_t new_bytes);

// For a call on the pages that its first two arguments name.
Verdict ScreenMapped(const Route& route, Syscall& call);
// The rest of an mlock() that the kernel has allowed.
Status LockPages(uintptr_t start, size_t bytes, bool on_fault);

// EFAULT unless the memory can be read; or written, which may change it.
template <typename T>
Status CheckInput(const T* start, size_t bytes = sizeof(T)) {
  return Status(shm::Probe(start, bytes, shm::Access::kRead) ? 0 : EFAULT);
}
template <typename T>
Status CheckOutput(T* start, size_t bytes = sizeof(T)) {
  return Status(shm::Probe(start, bytes, shm::Access::kWrite) ? 0 : EFAULT);
}

}  // namespace evfs::posix
