#include "evfs/posix/uring/request.h"

#include <linux/openat2.h>
#include <poll.h>

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/socket_address.h"

namespace evfs::posix {
namespace {

// Newer than the oldest kernel headers that this builds with.
enum : uint8_t {
  kOpReadMultishot = 49,
  kOpInstallFixed = 54,
  kOpTruncate,
  kOpBind,
  kOpListen,
  kOpReadvFixed = 60,
  kOpWritevFixed,
};

constexpr uint64_t SetOf(std::initializer_list<int> opcodes) {
  uint64_t set = 0;
  for (const int opcode : opcodes) set |= uint64_t{1} << opcode;
  return set;
}
bool IsIn(uint64_t set, const io_uring_sqe& entry) {
  return entry.opcode < 64 && (set >> entry.opcode & 1) != 0;
}

constexpr uint64_t kOnPaths =
    SetOf({IORING_OP_OPENAT, IORING_OP_OPENAT2, IORING_OP_STATX, IORING_OP_RENAMEAT,
           IORING_OP_UNLINKAT, IORING_OP_MKDIRAT, IORING_OP_SYMLINKAT, IORING_OP_LINKAT,
           IORING_OP_SETXATTR, IORING_OP_GETXATTR});
constexpr uint64_t kOnAddresses = SetOf({IORING_OP_CONNECT, kOpBind});
constexpr uint64_t kOnSockets =
    kOnAddresses |
    SetOf({IORING_OP_SENDMSG, IORING_OP_RECVMSG, IORING_OP_ACCEPT, IORING_OP_SEND, IORING_OP_RECV,
           IORING_OP_SHUTDOWN, IORING_OP_SEND_ZC, IORING_OP_SENDMSG_ZC, kOpListen});
constexpr uint64_t kOnFiles =
    kOnSockets |
    SetOf(
        {IORING_OP_READV,       IORING_OP_WRITEV,   IORING_OP_FSYNC,           IORING_OP_READ_FIXED,
         IORING_OP_WRITE_FIXED, IORING_OP_POLL_ADD, IORING_OP_SYNC_FILE_RANGE, IORING_OP_FALLOCATE,
         IORING_OP_CLOSE,       IORING_OP_READ,     IORING_OP_WRITE,           IORING_OP_FADVISE,
         IORING_OP_SPLICE,      IORING_OP_TEE,      IORING_OP_FSETXATTR,       IORING_OP_FGETXATTR,
         IORING_OP_URING_CMD,   kOpReadMultishot,   kOpInstallFixed,           kOpTruncate,
         kOpReadvFixed,         kOpWritevFixed});
constexpr uint64_t kOnSlots = SetOf(
    {IORING_OP_OPENAT, IORING_OP_OPENAT2, IORING_OP_ACCEPT, IORING_OP_SOCKET, IORING_OP_CLOSE});

template <typename... Arguments>
Syscall CallOf(long number, Arguments... arguments) {
  return {number, {AsWord(arguments)...}, 0};
}

const char* SocketPath(uint64_t address) {
  return PathIn(reinterpret_cast<const void*>(address), sizeof(sockaddr_un));
}

long InstallFixed(File& file, uint32_t flags) {
  constexpr uint32_t kKeepOnExec = 1;
  Result<KernelFd> fd =
      Process::current()->MakePlaceholder(file.attachment(), (flags & kKeepOnExec) == 0);
  if (!fd.ok()) return -fd.code();
  if (!file.Retain()) return -EBADF;
  Process::current()->Install(fd->get(), &file);
  return fd->Release();
}

}  // namespace

bool TakesPaths(const io_uring_sqe& entry) {
  return IsIn(kOnPaths, entry) || (IsIn(kOnAddresses, entry) && SocketPath(entry.addr) != nullptr);
}

bool TakesFile(const io_uring_sqe& entry) {
  return IsIn(kOnFiles, entry) && (entry.opcode != IORING_OP_CLOSE || entry.file_index == 0);
}

uint32_t FileIndexOf(const io_uring_sqe& entry) {
  return IsIn(kOnSlots, entry) ? entry.file_index : 0;
}

Request::Request(const io_uring_sqe& entry, File* file) : file_(file) {
  const bool fixed = (entry.flags & IOSQE_FIXED_FILE) != 0;
  const bool needs_descriptor =
      file == nullptr || entry.opcode == IORING_OP_SPLICE || entry.opcode == IORING_OP_CLOSE;
  if (file != nullptr && IsIn(kOnSockets, entry)) {
    Refuse(ENOTSOCK);
  } else {
    Translate(entry);
  }
  const bool possible = (entry.flags & IOSQE_BUFFER_SELECT) == 0 && entry.personality == 0 &&
                        !(fixed && needs_descriptor);
  // A read of an inotify instance would hold up the submission.
  const bool watches = file == nullptr && (reads() || writes());
  refused_inside_ = !possible && ReachesMount();
  if (watches || (!possible && file != nullptr) || refused_inside_) Refuse(EOPNOTSUPP);
}

void Request::Transfer(long number, const io_uring_sqe& entry, bool vector) {
  const auto* const pieces = reinterpret_cast<const iovec*>(entry.addr);
  const size_t count = vector ? entry.len : 1;
  if (count > IOV_MAX || static_cast<int64_t>(entry.off) < client::kOwnOffset)
    return Refuse(EINVAL);
  if (vector && !CheckInput(pieces, count * sizeof(iovec)).ok()) return Refuse(EFAULT);
  if (count == 1)
    buffer_ = vector ? *pieces : iovec{reinterpret_cast<void*>(entry.addr), entry.len};
  const std::span all(count == 1 ? &buffer_ : pieces, count);
  for (const iovec& piece : all) bytes_ += piece.iov_len;
  call_ = CallOf(number, entry.fd, all.data(), count, entry.off, 0, entry.rw_flags);
}

void Request::Translate(const io_uring_sqe& e) {
  const auto set = [this](auto... call) { call_ = CallOf(call...); };
  switch (e.opcode) {
    case IORING_OP_READ:
    case IORING_OP_READ_FIXED:
      return Transfer(SYS_preadv2, e, false);
    case IORING_OP_READV:
    case kOpReadvFixed:
      return Transfer(SYS_preadv2, e, true);
    case IORING_OP_WRITE:
    case IORING_OP_WRITE_FIXED:
      return Transfer(SYS_pwritev2, e, false);
    case IORING_OP_WRITEV:
    case kOpWritevFixed:
      return Transfer(SYS_pwritev2, e, true);
    case IORING_OP_FSYNC:
      if (e.fsync_flags > IORING_FSYNC_DATASYNC) return Refuse(EINVAL);
      return set(e.fsync_flags != 0 ? SYS_fdatasync : SYS_fsync, e.fd);
    case IORING_OP_SYNC_FILE_RANGE:
      return set(SYS_sync_file_range, e.fd, e.off, e.len, e.sync_range_flags);
    case IORING_OP_FALLOCATE:
      return set(SYS_fallocate, e.fd, e.len, e.off, e.addr);
    case IORING_OP_FADVISE:
      return set(SYS_fadvise64, e.fd, e.off, e.addr != 0 ? e.addr : e.len, e.fadvise_advice);
    case kOpTruncate:
      return e.off > INT64_MAX ? Refuse(EINVAL) : set(SYS_ftruncate, e.fd, e.off);
    case IORING_OP_FSETXATTR:
      return set(SYS_fsetxattr, e.fd, e.addr, e.addr2, e.len, e.xattr_flags);
    case IORING_OP_FGETXATTR:
      return set(SYS_fgetxattr, e.fd, e.addr, e.addr2, e.len);
    case IORING_OP_SETXATTR:
      return set(SYS_setxattr, e.addr3, e.addr, e.addr2, e.len, e.xattr_flags);
    case IORING_OP_GETXATTR:
      return set(SYS_getxattr, e.addr3, e.addr, e.addr2, e.len);
    case IORING_OP_CLOSE:
      return set(SYS_close, e.fd);
    case IORING_OP_OPENAT:
      return set(SYS_openat, e.fd, e.addr, e.open_flags, e.len);
    case IORING_OP_OPENAT2:
      return set(SYS_openat2, e.fd, e.addr, e.addr2, e.len);
    case IORING_OP_STATX:
      return set(SYS_statx, e.fd, e.addr, e.statx_flags, e.len, e.addr2);
    case IORING_OP_RENAMEAT:
      return set(SYS_renameat2, e.fd, e.addr, e.len, e.addr2, e.rename_flags);
    case IORING_OP_UNLINKAT:
      return set(SYS_unlinkat, e.fd, e.addr, e.unlink_flags);
    case IORING_OP_MKDIRAT:
      return set(SYS_mkdirat, e.fd, e.addr, e.len);
    case IORING_OP_SYMLINKAT:
      return set(SYS_symlinkat, e.addr, e.fd, e.addr2);
    case IORING_OP_LINKAT:
      return set(SYS_linkat, e.fd, e.addr, e.len, e.addr2, e.hardlink_flags);
    case IORING_OP_CONNECT:
      return set(SYS_connect, e.fd, e.addr, e.addr2);
    case kOpBind:
      return set(SYS_bind, e.fd, e.addr, e.addr2);
    case IORING_OP_SPLICE: {
      if ((e.splice_flags & SPLICE_F_FD_IN_FIXED) != 0) return Refuse(EOPNOTSUPP);
      offsets_ = {e.splice_off_in, e.off};
      bytes_ = e.len;
      const auto place = [](__u64& offset) { return offset != UINT64_MAX ? &offset : nullptr; };
      return set(SYS_splice, e.splice_fd_in, place(offsets_[0]), e.fd, place(offsets_[1]), e.len,
                 e.splice_flags);
    }
    case IORING_OP_POLL_ADD:
      call_ = {.number = -1,
               .result = e.poll32_events & (POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM)};
      return;
    case kOpInstallFixed:
      if ((e.flags & IOSQE_FIXED_FILE) == 0) return Refuse(EBADF);
      return set(SYS_dup, e.rw_flags);
    case IORING_OP_TEE:
      return Refuse(EINVAL);
    default:
      return Refuse(EOPNOTSUPP);
  }
}

bool Request::ReachesMount() const {
  if (call_.number == SYS_connect || call_.number == SYS_bind) {
    const char* const path = SocketPath(call_.args[1]);
    return path != nullptr && StartsInside(AT_FDCWD, path);
  }
  if (call_.number < 0) return refused_inside_;
  const Route& route = *RouteOf(call_.number);
  return std::ranges::any_of(
      std::array{route.path, route.second_path}, [this](PathArgument argument) {
        if (argument.text < 0) return false;
        Path path(argument.dirfd < 0 ? AT_FDCWD : call_.Arg<int>(argument.dirfd),
                  call_.Arg<const char*>(argument.text));
        if (StartsInside(path.dirfd(), path.text())) return true;
        PathEnd path_end;
        (void)path.Find(Ending::kFollow, path_end);
        return path.entered();
      });
}

// With 0 bytes it is a string.
Status Request::Keep(int argument, size_t bytes, size_t& used) {
  constexpr size_t kMaxBytes = IOV_MAX * sizeof(iovec);
  const char* const given = call_.Arg<const char*>(argument);
  if (!Readable(given)) return Status(EFAULT);
  if (bytes == 0) bytes = strnlen(given, PATH_MAX) + 1;
  if (bytes > kMaxBytes - used) return Status(E2BIG);
  if (kept_.get() == nullptr) {
    TRY_ASSIGN(kept_, client::Pages::Allocate(kMaxBytes));
  }
  if (!shm::GuardedCopy(kept_.get() + used, given, bytes)) return Status(EFAULT);
  call_.args[argument] = AsWord(kept_.get() + used);
  used += RoundUp(bytes, sizeof(long));
  return {};
}

void Request::KeepArguments() {
  if (call_.number < 0) return;
  const long number = call_.number;
  const Route& route = *RouteOf(number);
  size_t used = 0;
  const auto keep_all = [&]() -> Status {
    if ((reads() || writes()) && call_.args[2] > 1)
      TRY(Keep(1, call_.args[2] * sizeof(iovec), used));
    for (const PathArgument path : {route.path, route.second_path}) {
      if (path.text >= 0 && call_.args[path.text] != 0) TRY(Keep(path.text, 0, used));
    }
    if (number == SYS_openat2) return Keep(2, call_.args[3], used);
    if (number == SYS_symlinkat) return Keep(0, 0, used);
    if (number == SYS_connect || number == SYS_bind) return Keep(1, call_.args[2], used);
    const bool sets = number == SYS_setxattr || number == SYS_fsetxattr;
    if (sets && call_.args[3] != 0) TRY(Keep(2, call_.args[3], used));
    return sets || number == SYS_getxattr || number == SYS_fgetxattr ? Keep(1, 0, used) : Status();
  };
  if (const Status kept = keep_all(); !kept.ok()) Refuse(kept.code());
}

long Request::Run() const {
  if (call_.number < 0) return call_.result;
  if (call_.number == SYS_dup) return InstallFixed(*file_, call_.args[0]);
  const bool by_number =
      file_ == nullptr || call_.number == SYS_close || call_.number == SYS_splice;
  return by_number ? RunAsIfMade(call_) : RunOnFile(*file_, call_);
}

std::optional<long> Request::TryNow() {
  if (file_ == nullptr || !CheckUsable(*file_).ok()) return Run();
  if (call_.number == SYS_fsync || data_only()) return std::nullopt;
  if (!(reads() && file_->readable() && file_->regular()) && !(writes() && file_->writable()))
    return Run();
  const int rw_flags = call_.Arg<int>(5);
  if (MayBeInFlight(*file_, buffer_, offset_bytes(), rw_flags)) return std::nullopt;
  if (writes() || (file_->flags() & O_DIRECT) != 0 || rw_flags != 0 || buffer_.iov_len == 0 ||
      buffer_.iov_len > shm::kMaxTransferBytes || offset_bytes() > shm::kMaxFileBytes) {
    return Run();
  }
  const Outcome cached = ReadVector(*file_, &buffer_, 1, call_.args[3], RWF_NOWAIT);
  if (!cached.ok())
    return cached.code() == EAGAIN ? std::nullopt : std::optional<long>(-cached.code());
  if (static_cast<size_t>(*cached) == bytes_) return *cached;
  const Result<uint64_t> size_bytes = client::SizeOf(*file_);
  if (size_bytes.ok() && offset_bytes() + *cached < *size_bytes) return std::nullopt;
  return *cached;
}

bool Request::Fails(long result) const {
  return result < 0 || static_cast<size_t>(result) < bytes_;
}

}  // namespace evfs::posix
