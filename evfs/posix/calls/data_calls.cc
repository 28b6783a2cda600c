// Reading, writing, sizing and syncing.

#include <linux/falloc.h>

#include <csignal>

#include "evfs/client/data/storage.h"
#include "evfs/client/names/attributes.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

using client::Buffers;
using client::CallKind;
using client::kOwnOffset;

// Newer than the oldest kernel headers that this builds with.
constexpr int kNoAppend = 0x20;
constexpr int kNoSignal = 0x100;

Result<Buffers> Measure(const iovec* pieces, long count) {
  if (count < 0 || count > IOV_MAX) return Status(EINVAL);
  TRY(CheckInput(pieces, count * sizeof(iovec)));
  size_t total = 0;
  for (const iovec& piece : std::span(pieces, count)) {
    if (piece.iov_len > SSIZE_MAX) return Status(EINVAL);
    total = std::min(total + piece.iov_len, client::kMaxIoBytes);
  }
  return Buffers{pieces, total};
}

Result<int> FlagsForCall(const File& file, int rw_flags) {
  if ((rw_flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | kNoAppend |
                    kNoSignal)) != 0) {
    return Status(EOPNOTSUPP);
  }
  if ((rw_flags & RWF_APPEND) != 0 && (rw_flags & kNoAppend) != 0) return Status(EINVAL);
  int flags = file.flags();
  if ((rw_flags & RWF_DSYNC) != 0) flags |= O_DSYNC;
  if ((rw_flags & RWF_SYNC) != 0) flags |= O_SYNC;
  if ((rw_flags & RWF_APPEND) != 0) flags |= O_APPEND;
  if ((rw_flags & kNoAppend) != 0) flags &= ~O_APPEND;
  if ((rw_flags & RWF_NOWAIT) != 0) flags |= client::kOnlyCached;
  return flags;
}

[[gnu::noinline]] Result<size_t> BytesWithinLimit(File& file, size_t bytes, int64_t offset_bytes,
                                                  int flags) {
  if (bytes == 0 || !file.writable()) return bytes;
  if ((flags & O_APPEND) != 0) {
    TRY_ASSIGN(offset_bytes, client::SizeOf(file));
  } else if (offset_bytes == kOwnOffset) {
    TRY_ASSIGN(offset_bytes, client::Seek(file, 0, SEEK_CUR));
  }
  TRY(CheckGrowth(0, static_cast<uint64_t>(offset_bytes) + 1));
  return std::min<size_t>(bytes, Process::current()->max_file_bytes - offset_bytes);
}

Outcome WriteBuffers(File& file, Buffers buffers, int64_t offset_bytes, int flags) {
  if (Process::current()->max_file_bytes != RLIM_INFINITY) [[unlikely]] {
    TRY_ASSIGN(buffers.bytes, BytesWithinLimit(file, buffers.bytes, offset_bytes, flags));
  }
  return client::Write(file, buffers, offset_bytes, flags);
}

// A call on a file with an offset or a size. The kernel refuses one that is below `kLeast` before
// it looks at the descriptor.
template <int kArgument, long kLeast = 0>
constexpr Route OnFileAt(long number, Route::Serve serve) {
  const auto screen = [](const Route&, Syscall& call) {
    return ServeIf(Concerns(call.Arg<int>(0)) && call.args[kArgument] >= kLeast);
  };
  return {number, screen, serve, Route::Needs::kUsableFile};
}

Outcome Resize(Attachment& attachment, shm::NodeId node, uint64_t size_bytes) {
  if (size_bytes > Process::current()->max_file_bytes) {
    shm::Attributes attributes;
    TRY(attachment.ReadWrittenAttributes(node, attributes));
    TRY(CheckGrowth(attributes.size_bytes, size_bytes));
  }
  return Done(client::Truncate(attachment, node, Caller::Current(), size_bytes));
}

Outcome TruncatePath(Path& path, int64_t size_bytes) {
  if (size_bytes < 0) return Status(EINVAL);
  PathEnd path_end;
  TRY(path.FindExisting(0, path_end));
  if (!S_ISREG(path_end.target.mode))
    return Status(S_ISDIR(path_end.target.mode) ? EISDIR : EINVAL);
  TRY(Caller::Current().Check(path_end.target, W_OK));
  return Resize(*path_end.attachment, path_end.target.node, size_bytes);
}

Outcome TruncateFile(File& file, int64_t size_bytes) {
  if (!file.writable()) return Status(EINVAL);
  return Resize(file.attachment(), file.node(), size_bytes);
}

Outcome AllocateRange(File& file, uint32_t mode, int64_t offset_bytes, int64_t length_bytes) {
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && offset_bytes >= 0 && length_bytes > 0 &&
      file.writable() && Process::current()->max_file_bytes != RLIM_INFINITY) {
    TRY_ASSIGN(const uint64_t size_bytes, client::SizeOf(file));
    TRY(CheckGrowth(size_bytes, static_cast<uint64_t>(offset_bytes) + length_bytes));
  }
  return Done(client::Allocate(file, mode, offset_bytes, length_bytes));
}

Outcome ReadAhead(File& file, int64_t offset_bytes, int64_t length_bytes) {
  if (!file.readable()) return Status(EBADF);
  if (!file.regular()) return Status(EINVAL);
  return Done(client::Advise(file, offset_bytes, length_bytes, POSIX_FADV_WILLNEED));
}

Outcome SyncEverything(RoutedSyscall&) {
  for (size_t index = 0; index < setup->mount_count; ++index) {
    const Result<Attachment*> attachment = Process::current()->volumes[index].AttachIfServed();
    // sync() has no way to report a failure.
    if (attachment.ok()) (void)client::SyncVolume(**attachment);
  }
  return Outside();
}

constexpr Route kRoutes[] = {
    OnFile(SYS_read, [](RoutedSyscall& r) { return Read(*r.file, r[1], r[2], kOwnOffset); }),
    OnFile(SYS_write, [](RoutedSyscall& r) { return Write(*r.file, r[1], r[2], kOwnOffset); }),
    OnFileAt<3>(SYS_pread64, [](RoutedSyscall& r) { return Read(*r.file, r[1], r[2], r[3]); }),
    OnFileAt<3>(SYS_pwrite64, [](RoutedSyscall& r) { return Write(*r.file, r[1], r[2], r[3]); }),
    OnFile(SYS_readv,
           [](RoutedSyscall& r) { return ReadVector(*r.file, r[1], r[2], kOwnOffset, 0); }),
    OnFile(SYS_writev,
           [](RoutedSyscall& r) { return WriteVector(*r.file, r[1], r[2], kOwnOffset, 0); }),
    OnFileAt<3>(SYS_preadv,
                [](RoutedSyscall& r) { return ReadVector(*r.file, r[1], r[2], r[3], 0); }),
    OnFileAt<3>(SYS_pwritev,
                [](RoutedSyscall& r) { return WriteVector(*r.file, r[1], r[2], r[3], 0); }),
    OnFileAt<3, kOwnOffset>(
        SYS_preadv2, [](RoutedSyscall& r) { return ReadVector(*r.file, r[1], r[2], r[3], r[5]); }),
    OnFileAt<3, kOwnOffset>(
        SYS_pwritev2,
        [](RoutedSyscall& r) { return WriteVector(*r.file, r[1], r[2], r[3], r[5]); }),
    OnFile(SYS_lseek, [](RoutedSyscall& r) { return client::Seek(*r.file, r[1], r[2]); }),
    OnPath(SYS_truncate, Plain(0), [](RoutedSyscall& r) { return TruncatePath(r.path, r[1]); }),
    OnFileAt<1>(SYS_ftruncate, [](RoutedSyscall& r) { return TruncateFile(*r.file, r[1]); }),
    OnFile(SYS_fallocate,
           [](RoutedSyscall& r) { return AllocateRange(*r.file, r[1], r[2], r[3]); }),
    OnFile(SYS_fadvise64,
           [](RoutedSyscall& r) { return Done(client::Advise(*r.file, r[1], r[2], r[3])); }),
    OnFile(SYS_readahead, [](RoutedSyscall& r) { return ReadAhead(*r.file, r[1], r[2]); }),
    OnFile(SYS_fsync, [](RoutedSyscall& r) { return Done(client::Sync(*r.file, false)); }),
    OnFile(SYS_fdatasync, [](RoutedSyscall& r) { return Done(client::Sync(*r.file, true)); }),
    OnFile(SYS_sync_file_range,
           [](RoutedSyscall& r) { return Done(client::SyncRange(*r.file, r[1], r[2], r[3])); }),
    OnFile(SYS_syncfs,
           [](RoutedSyscall& r) { return Done(client::SyncVolume(r.file->attachment())); }),
    {SYS_sync, ScreenNothing, SyncEverything},
};

}  // namespace

Routes DataRoutes() { return kRoutes; }

Status CheckGrowth(uint64_t old_bytes, uint64_t new_bytes) {
  if (new_bytes <= old_bytes || new_bytes <= Process::current()->max_file_bytes) return {};
  Kernel(SYS_tgkill, Kernel(SYS_getpid), Kernel(SYS_gettid), SIGXFSZ);
  return Status(EFBIG);
}

bool MayBeInFlight(const File& file, const iovec& buffer, uint64_t offset_bytes, int rw_flags) {
  const uint64_t limit = std::min<uint64_t>(shm::kMaxFileBytes, Process::current()->max_file_bytes);
  return (file.flags() & (O_DIRECT | O_APPEND)) == O_DIRECT && !file.set_id() &&
         (rw_flags & ~(RWF_HIPRI | RWF_NOWAIT)) == 0 && buffer.iov_len != 0 &&
         buffer.iov_len <= shm::kMaxTransferBytes &&
         offset_bytes <= limit - std::min(limit, buffer.iov_len) && buffer.iov_len <= limit &&
         Readable(buffer.iov_base) &&
         client::AlignedForDirect({&buffer, buffer.iov_len}, offset_bytes);
}

Outcome Read(File& file, void* buffer, size_t bytes, int64_t offset_bytes) {
  const iovec piece = {buffer, bytes};
  return client::Read(file, {&piece, std::min(bytes, client::kMaxIoBytes)}, offset_bytes,
                      file.flags());
}

Outcome Write(File& file, const void* buffer, size_t bytes, int64_t offset_bytes) {
  const iovec piece = {const_cast<void*>(buffer), bytes};
  return WriteBuffers(file, {&piece, std::min(bytes, client::kMaxIoBytes)}, offset_bytes,
                      file.flags());
}

Outcome ReadVector(File& file, const iovec* pieces, long count, int64_t offset_bytes,
                   int rw_flags) {
  if (!file.readable()) return Status(EBADF);
  TRY_ASSIGN(const Buffers buffers, Measure(pieces, count));
  if (buffers.bytes == 0) return 0;
  TRY_ASSIGN(const int flags, FlagsForCall(file, rw_flags));
  return client::Read(file, buffers, offset_bytes, flags);
}

Outcome WriteVector(File& file, const iovec* pieces, long count, int64_t offset_bytes,
                    int rw_flags) {
  if (!file.writable()) return Status(EBADF);
  TRY_ASSIGN(const Buffers buffers, Measure(pieces, count));
  if (buffers.bytes == 0) return 0;
  TRY_ASSIGN(const int flags, FlagsForCall(file, rw_flags));
  // As on ext4.
  if ((flags & (client::kOnlyCached | O_DIRECT)) == client::kOnlyCached) return Status(EOPNOTSUPP);
  return WriteBuffers(file, buffers, offset_bytes, flags);
}

}  // namespace evfs::posix
