// sendfile, splice and copy_file_range, as reads and writes through a buffer.

#include <poll.h>
#include <sys/ioctl.h>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

constexpr size_t kBufferBytes = 128 * kKiB;

// One side of a transfer: a file of a mount, or a descriptor of the kernel's.
struct End {
  static Result<End> Of(int fd, int64_t* offset) {
    if (offset != nullptr) TRY(CheckOutput(offset));
    End end = {.fd = fd, .offset = offset};
    TRY_ASSIGN(end.file, UsableFile(fd));
    struct stat info = {};
    if (end.file == nullptr && Concerns(fd)) return Status(EBADF);
    TRY(end.file != nullptr ? StatFile(*end.file, &info) : TryKernel(SYS_fstat, fd, &info));
    end.mode = info.st_mode;
    end.size_bytes = info.st_size;
    end.flags =
        end.file != nullptr ? end.file->flags() : static_cast<int>(Kernel(SYS_fcntl, fd, F_GETFL));
    return end;
  }

  bool stream() const { return S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode); }
  Outcome Seek(int64_t to, int whence) const {
    return file != nullptr ? client::Seek(*file, to, whence) : TryKernel(SYS_lseek, fd, to, whence);
  }
  Outcome Position() const {
    return offset != nullptr ? *offset : stream() ? 0 : Seek(0, SEEK_CUR);
  }
  Outcome ReadAt(void* buffer, size_t bytes, int64_t at) const {
    if (file != nullptr) return Read(*file, buffer, bytes, at);
    return TryKernel(stream() ? SYS_read : SYS_pread64, fd, buffer, bytes, at);
  }
  Outcome WriteNext(const void* buffer, size_t bytes) const {
    const int64_t at = offset != nullptr ? *offset : client::kOwnOffset;
    TRY_ASSIGN(const long written, file != nullptr
                                       ? Write(*file, buffer, bytes, at)
                                       : TryKernel(offset != nullptr ? SYS_pwrite64 : SYS_write, fd,
                                                   buffer, bytes, at));
    if (offset != nullptr) *offset += written;
    return written;
  }

  int fd = -1;
  // Null to use the descriptor's own.
  int64_t* offset = nullptr;
  File* file = nullptr;
  mode_t mode = 0;
  int flags = 0;
  int64_t size_bytes = 0;
};

Status CheckAccess(const End& in, const End& out) {
  const bool allowed = (in.flags & O_ACCMODE) != O_WRONLY && (out.flags & O_ACCMODE) != O_RDONLY;
  return allowed ? Status() : Status(EBADF);
}

// How much a pipe takes without waiting for a reader, who may be the caller.
size_t RoomIn(const End& pipe) {
  int held = 0;
  Kernel(SYS_ioctl, pipe.fd, FIONREAD, &held);
  const long room = Kernel(SYS_fcntl, pipe.fd, F_GETPIPE_SZ) - RoundUp(held, kPageBytes);
  return std::max<long>(room, PIPE_BUF);
}

Outcome Copy(const End& in, const End& out, size_t bytes) {
  TRY_ASSIGN(const int64_t start, in.Position());
  if (start < 0 || (out.offset != nullptr && *out.offset < 0)) return Status(EINVAL);
  bytes = std::min(bytes, S_ISFIFO(out.mode) ? RoomIn(out) : client::kMaxIoBytes);
  TRY_ASSIGN(const client::Pages buffer, client::Pages::Allocate(kBufferBytes));
  long done = 0;
  while (static_cast<size_t>(done) < bytes) {
    const Outcome got = in.ReadAt(buffer.get(), std::min(bytes - done, kBufferBytes), start + done);
    const Outcome put = got.ok() && *got != 0 ? out.WriteNext(buffer.get(), *got) : got;
    if (!put.ok() && done == 0) return put;
    if (!put.ok()) break;
    done += *put;
    if (*put == 0 || *put < *got || in.stream()) break;
  }
  if (in.offset != nullptr) {
    *in.offset = start + done;
  } else if (!in.stream()) {
    TRY(in.Seek(start + done, SEEK_SET));
  }
  return done;
}

Outcome SendFile(RoutedSyscall& routed) {
  TRY_ASSIGN(const End in, End::Of(routed[1], routed[2]));
  TRY_ASSIGN(const End out, End::Of(routed[0], nullptr));
  TRY(CheckAccess(in, out));
  if (in.stream() && in.offset != nullptr) return Status(ESPIPE);
  if (S_ISDIR(in.mode) || S_ISFIFO(in.mode) ||
      (!S_ISFIFO(out.mode) && (out.flags & O_APPEND) != 0)) {
    return Status(EINVAL);
  }
  return Copy(in, out, routed[3]);
}

Outcome Splice(RoutedSyscall& routed) {
  const uint32_t flags = routed[5];
  if (static_cast<size_t>(routed[4]) == 0) return 0;
  if ((flags & ~(SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT)) != 0) {
    return Status(EINVAL);
  }
  TRY_ASSIGN(const End in, End::Of(routed[0], routed[1]));
  TRY_ASSIGN(const End out, End::Of(routed[2], routed[3]));
  const bool from_pipe = S_ISFIFO(in.mode);
  const End& pipe = from_pipe ? in : out;
  if (S_ISFIFO(pipe.mode) && pipe.offset != nullptr) return Status(ESPIPE);
  TRY(CheckAccess(in, out));
  if (!S_ISFIFO(pipe.mode) || S_ISDIR(in.mode) || (from_pipe && (out.flags & O_APPEND) != 0)) {
    return Status(EINVAL);
  }
  pollfd watch = {pipe.fd, static_cast<short>(from_pipe ? POLLIN : POLLOUT), 0};
  if ((flags & SPLICE_F_NONBLOCK) != 0 && Kernel(SYS_poll, &watch, 1, 0) == 0)
    return Status(EAGAIN);
  return Copy(in, out, routed[4]);
}

Outcome CopyRange(RoutedSyscall& routed) {
  TRY_ASSIGN(const End in, End::Of(routed[0], routed[1]));
  TRY_ASSIGN(const End out, End::Of(routed[2], routed[3]));
  if (static_cast<uint32_t>(routed[5]) != 0) return Status(EINVAL);
  if (S_ISDIR(in.mode) || S_ISDIR(out.mode)) return Status(EISDIR);
  if (!S_ISREG(in.mode) || !S_ISREG(out.mode)) return Status(EINVAL);
  TRY(CheckAccess(in, out));
  if ((out.flags & O_APPEND) != 0) return Status(EBADF);
  if (in.file == nullptr || out.file == nullptr) return Status(EXDEV);
  TRY(client::CheckOneVolume(in.file->attachment(), out.file->attachment()));
  TRY_ASSIGN(const int64_t from, in.Position());
  TRY_ASSIGN(const int64_t to, out.Position());
  if (from < 0 || to < 0) return Status(EINVAL);
  const auto bytes =
      static_cast<int64_t>(std::min<uint64_t>(routed[4], std::max(in.size_bytes - from, 0L)));
  if (in.file->node() == out.file->node() && std::abs(to - from) < bytes) return Status(EINVAL);
  return Copy(in, out, bytes);
}

constexpr Route kRoutes[] = {
    {SYS_sendfile, ScreenDescriptors<0, 1>, SendFile},
    {SYS_splice, ScreenDescriptors<0, 2>, Splice},
    {SYS_copy_file_range, ScreenDescriptors<0, 2>, CopyRange},
};

}  // namespace

Routes TransferRoutes() { return kRoutes; }

}  // namespace evfs::posix
