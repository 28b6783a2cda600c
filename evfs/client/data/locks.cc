#include "evfs/client/data/locks.h"

#include "evfs/client/data/file_io.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/client/session/meter.h"

namespace evfs::client {
namespace {

Result<OutgoingCall> Describe(File& file, CallKind call, LockKind kind, const struct flock& range) {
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
  return file.MakeCall(
      {.kind = call,
       .flags = static_cast<uint32_t>(kind),
       .mode = static_cast<uint32_t>(range.l_type),
       .length_bytes = to_the_end ? 0 : static_cast<uint64_t>(std::abs(range.l_len))},
      range.l_len < 0 ? start + range.l_len : start);
}

// Waits for the thread's bell between attempts, and holds no queue pair meanwhile.
Status AwaitLock(Attachment& attachment, OutgoingCall outgoing, int64_t deadline_ns) {
  std::atomic<uint32_t>& bell = attachment.session().lock_bell(outgoing.call.reference);
  outgoing.call.flags |= shm::kCallWait;
  while (true) {
    const uint32_t rung = bell;
    // A handler that ran during the call would not end the wait.
    const SignalMask mask = BlockSignals();
    Status taken = attachment.Call(outgoing).status();
    if (taken.code() == EAGAIN && WouldInterrupt(mask)) taken = Status(EINTR);
    const int64_t until_ns = std::min(deadline_ns, MonotonicNs() + shm::kLockRetryNs);
    RestoreSignals(mask);
    if (taken.code() != EAGAIN) return taken;
    do {
      TRY(attachment.Sleep(&bell, rung, until_ns));
    } while (bell == rung && MonotonicNs() < until_ns);
    if (MonotonicNs() >= deadline_ns) return Status(ETIMEDOUT);
  }
}

bool TryUnderPermit(Attachment& attachment, const OutgoingCall& outgoing) {
  const shm::Call& call = outgoing.call;
  const shm::LockKind kind = (call.flags & shm::kCallFlock) != 0     ? shm::LockKind::kFlock
                             : (call.flags & shm::kCallOfdLock) != 0 ? shm::LockKind::kDescription
                                                                     : shm::LockKind::kProcess;
  const uint64_t end = outgoing.offset_bytes + call.length_bytes;
  const bool done = attachment.session().permits.TrySet(
      outgoing.node, kind, outgoing.description, call.mode, outgoing.offset_bytes,
      call.length_bytes == 0 || end > INT64_MAX ? UINT64_MAX : end);
  // One that is taken after the engine's end might not be known as lost.
  return done && (call.mode == F_UNLCK || attachment.alive());
}

Status Unlock(Attachment& attachment, OutgoingCall outgoing) {
  if (TryUnderPermit(attachment, outgoing)) return {};
  // Another process may have a permit for the description, and would not know of this.
  if (outgoing.call.flags != 0) return attachment.Call(outgoing).status();
  outgoing.call.flags = shm::kCallNoReply;
  const QueuePairLease queue_pair = attachment.TakeQueuePair(QueuePairUse::kQuick);
  ++attachment.session().permits.unlocks_sent;
  TRY(queue_pair->Send(outgoing));
  queue_pair->WakeEngine();
  return {};
}

}  // namespace

Status Lock(File& file, LockKind kind, const struct flock& range, int64_t timeout_ns,
            pid_t on_behalf_of) {
  if (!file.attachment().alive()) {
    // What an unlock asks for is so. LevelDB would not close its file after a failure.
    return range.l_type == F_UNLCK ? Status() : file.attachment().CheckAlive();
  }
  TRY_ASSIGN(OutgoingCall outgoing, Describe(file, CallKind::kLock, kind, range));
  if (kind != LockKind::kFlock && ((range.l_type == F_RDLCK && !file.readable()) ||
                                   (range.l_type == F_WRLCK && !file.writable()))) {
    return Status(EBADF);
  }
  if (kind == LockKind::kOpenFile && range.l_pid != 0) return Status(EINVAL);
  if (range.l_type == F_UNLCK) return Unlock(file.attachment(), outgoing);
  if (kind == LockKind::kProcess) {
    file.attachment().files().NoteLocked(file);
  } else {
    file.description().client_state |= File::kEverLocked;
  }
  outgoing.call.uid = on_behalf_of;
  if (on_behalf_of == 0 && TryUnderPermit(file.attachment(), outgoing)) {
    Meter::CountUntimed(file.attachment().session().activity, shm::Operation::kOther);
    return {};
  }
  // Most locks are free, and asking first saves going to sleep for them.
  Status taken = file.attachment().Call(outgoing).status();
  if (taken.code() != EAGAIN || timeout_ns == 0) return taken;
  outgoing.call.reference = Kernel(SYS_gettid);
  taken = AwaitLock(file.attachment(), outgoing,
                    timeout_ns == INT64_MAX ? INT64_MAX : MonotonicNs() + timeout_ns);
  if (taken.code() == EINTR || taken.code() == ETIMEDOUT) {
    outgoing.call.kind = CallKind::kCancel;
    TRY(file.attachment().Call(outgoing));
  }
  return taken;
}

Status TestLock(File& file, LockKind kind, struct flock& range) {
  if (kind == LockKind::kProcess && range.l_type == F_UNLCK) return Status(EINVAL);
  TRY_ASSIGN(const OutgoingCall outgoing, Describe(file, CallKind::kTestLock, kind, range));
  if (kind == LockKind::kOpenFile && range.l_pid != 0) return Status(EINVAL);
  TRY_ASSIGN(const shm::Reply reply, file.attachment().Call(outgoing));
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
  (void)Unlock(file.attachment(), file.MakeCall({.kind = CallKind::kLock, .mode = F_UNLCK}));
  if (!file.attachment().alive()) file.attachment().files().ForgetProcessLocks(file.node());
}

}  // namespace evfs::client
