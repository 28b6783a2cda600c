#include "evfs/client/locks.h"

#include "evfs/client/file_io.h"

namespace evfs::client {
namespace {

Result<Request> Describe(File& file, CallKind call, LockKind kind, const struct flock& range) {
  int64_t start = 0;
  if (range.l_whence == SEEK_CUR) {
    TRY_ASSIGN(start, Seek(file, 0, SEEK_CUR));
  } else if (range.l_whence == SEEK_END) {
    TRY_ASSIGN(start, SizeOf(file));
  } else if (range.l_whence != SEEK_SET) {
    return Status(EINVAL);
  }
  if (range.l_start > INT64_MAX - start) return Status(EOVERFLOW);
  start += range.l_start;
  if (start < 0 || (range.l_len < 0 && start + range.l_len < 0)) return Status(EINVAL);
  if (range.l_len > 0 && range.l_len - 1 > INT64_MAX - start) return Status(EOVERFLOW);
  if (range.l_type != F_RDLCK && range.l_type != F_WRLCK && range.l_type != F_UNLCK) {
    return Status(EINVAL);
  }
  const bool to_the_end = range.l_len > 0 && range.l_len - 1 == INT64_MAX - start;
  return file.MakeRequest(
      {.kind = call,
       .flags = static_cast<uint32_t>(kind),
       .mode = static_cast<uint32_t>(range.l_type),
       .length_bytes = to_the_end ? 0 : static_cast<uint64_t>(std::abs(range.l_len))},
      range.l_len < 0 ? start + range.l_len : start);
}

Status AwaitLock(Attachment& attachment, Request request, int64_t patience_ns) {
  request.call.flags |= shm::kCallWait;
  const int64_t deadline_ns = patience_ns == INT64_MAX ? INT64_MAX : MonotonicNs() + patience_ns;
  const PortLease port = attachment.TakePort();
  TRY_ASSIGN(const uint32_t serial, port->Send(request));
  port->WakeEngine();
  const auto answered = [&] { return port->TakeReply(0, serial).has_value(); };
  Status waited;
  while (waited.ok() && !answered()) {
    waited = port->Doze(answered, deadline_ns);
    if (waited.ok() && MonotonicNs() >= deadline_ns) waited = Status(ETIMEDOUT);
  }
  if (!waited.ok()) {
    TRY(port->Call({.node = request.node, .call = {.kind = CallKind::kCancel, .slot = 1}}));
  }
  const Result<shm::Reply> reply = port->AwaitReply(0, serial, Port::WaitsFor::kEngine);
  return reply.code() == EINTR ? waited : reply.status();
}

Status Unlock(Attachment& attachment, const Request& request) {
  const PortLease port = attachment.TakePort();
  TRY(port->Send(request));
  port->WakeEngine();
  return {};
}

}  // namespace

Status Lock(File& file, LockKind kind, const struct flock& range, int64_t patience_ns) {
  TRY_ASSIGN(const Request request, Describe(file, CallKind::kLock, kind, range));
  if (kind != LockKind::kFlock && ((range.l_type == F_RDLCK && !file.readable()) ||
                                   (range.l_type == F_WRLCK && !file.writable()))) {
    return Status(EBADF);
  }
  if (kind == LockKind::kOpenFile && range.l_pid != 0) return Status(EINVAL);
  if (range.l_type == F_UNLCK) return Unlock(file.attachment(), request);
  if (kind == LockKind::kProcess) {
    file.attachment().files().NoteLocked(file.node().inode);
  } else {
    file.description().client_state |= File::kEverLocked;
  }
  // Most locks are free, and asking first saves going to sleep for them.
  Status taken = file.attachment().Call(request).status();
  if (taken.code() != EAGAIN || patience_ns == 0) return taken;
  return AwaitLock(file.attachment(), request, patience_ns);
}

Status TestLock(File& file, LockKind kind, struct flock& range) {
  if (kind == LockKind::kProcess && range.l_type == F_UNLCK) return Status(EINVAL);
  TRY_ASSIGN(const Request request, Describe(file, CallKind::kTestLock, kind, range));
  if (kind == LockKind::kOpenFile && range.l_pid != 0) return Status(EINVAL);
  TRY_ASSIGN(const shm::Reply reply, file.attachment().Call(request));
  range.l_type = static_cast<short>(reply.value);
  if (range.l_type == F_UNLCK) return {};
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(reply.second);
  range.l_len = static_cast<off_t>(reply.third);
  range.l_pid = reply.pid;
  return {};
}

void DropProcessLocks(File& file) {
  if (file.path_only() || !file.attachment().files().MayHaveLocked(file.node().inode)) return;
  // If this fails the engine has gone, and the locks with it.
  (void)Unlock(file.attachment(), file.MakeRequest({.kind = CallKind::kLock, .mode = F_UNLCK}));
}

}  // namespace evfs::client
