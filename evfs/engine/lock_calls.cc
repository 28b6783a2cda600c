#include <fcntl.h>

#include "evfs/engine/calls.h"

namespace evfs::engine {
namespace {

using shm::CallKind;

Result<Lock> LockOf(const IncomingCall& incoming) {
  const shm::Call& call = incoming.call;
  const uint64_t begin = incoming.descriptor.offset_bytes;
  if (call.mode != F_RDLCK && call.mode != F_WRLCK && call.mode != F_UNLCK) return Status(EINVAL);
  if (begin > INT64_MAX || call.length_bytes > uint64_t{INT64_MAX} + 1 - begin)
    return Status(EOVERFLOW);
  // The last byte that a file can have stands for infinity, as on Linux.
  const bool endless = call.length_bytes == 0 || begin + call.length_bytes > INT64_MAX;
  const Range range{begin, endless ? UINT64_MAX : begin + call.length_bytes};
  const uint32_t description = incoming.descriptor.description;
  if (incoming.has(shm::kCallFlock)) {
    return Lock{{LockKind::kFlock, description}, call.mode, {0, UINT64_MAX}, 0, description};
  }
  if (incoming.has(shm::kCallOfdLock)) {
    const int32_t pid = call.uid != 0 ? static_cast<int32_t>(call.uid) : -1;
    return Lock{{LockKind::kDescription, description}, call.mode, range, pid, description};
  }
  return Lock{{LockKind::kProcess, incoming.rings->session.lock_owner},
              call.mode,
              range,
              incoming.rings->session.shared.pid,
              description};
}

void Describe(const std::optional<Lock>& conflict, shm::Reply& reply) {
  reply.value = conflict ? conflict->type : F_UNLCK;
  if (!conflict) return;
  reply.second = conflict->range.begin;
  reply.third = conflict->range.end == UINT64_MAX ? 0 : conflict->range.size();
  reply.pid = conflict->pid;
}

void ReleaseIfClosed(const CallContext& context, shm::NodeId node, uint32_t description) {
  const std::vector<bool> open = context.descriptions.FindOpen();
  if (description < open.size() && open[description]) return;
  context.locks.Release(node, description);
}

}  // namespace

Task<Status> ServeLockCall(const CallContext& context, const IncomingCall& incoming,
                           shm::Reply& reply) {
  Locks& locks = context.locks;
  const shm::NodeId node = incoming.descriptor.node;
  const shm::Call& call = incoming.call;
  if (call.kind == CallKind::kReleaseLocks) {
    ReleaseIfClosed(context, node, incoming.descriptor.description);
    co_return Status();
  }
  const Locks::Waiter waiter{&incoming.rings->session.shared, call.reference};
  if (call.kind == CallKind::kCancel) {
    locks.Cancel(node, waiter);
    co_return Status();
  }

  if (call.kind == CallKind::kLock && call.mode == F_UNLCK) {
    const Result<Lock> unlock = LockOf(incoming);
    const Status status =
        unlock.ok() ? locks.TrySet(node, *unlock, *waiter.session) : unlock.status();
    if (incoming.has(shm::kCallNoReply)) ++waiter.session->permits.unlocks_served;
    co_return status;
  }
  if (!context.volume.tree.Exists(node)) co_return Status(ENOENT);
  CO_TRY_ASSIGN(const Lock wanted, LockOf(incoming));
  // The caller may know that the holder has died before the poller does.
  if (!incoming.has(shm::kCallWait) && locks.Test(node, wanted)) {
    co_await context.volume.clients->NoticeDeaths();
  }
  // The last round of a process that is gone must not leave a lock, or a wish for one, behind.
  if (incoming.rings->session.detached) co_return Status(EIO);
  if (call.kind == CallKind::kLock && incoming.has(shm::kCallWait)) {
    co_return locks.SetOrWish(node, wanted, waiter, context.volume.shards[kFirstPoller]->now_ns);
  }
  if (call.kind == CallKind::kLock) co_return locks.TrySet(node, wanted, *waiter.session);
  Describe(locks.Test(node, wanted), reply);
  co_return Status();
}

}  // namespace evfs::engine
