#include "evfs/client/session/lock_fence.h"

#include <mutex>

#include "evfs/client/runtime/complaints.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {
namespace {

// Each library holds its Exclusive across a fork, so no child finds the list locked.
class LockedList {
 public:
  LockFence*& first() { return fences_.first; }

 private:
  const Exclusive exclusive_;
  LockFences& fences_ = evfs_lock_fences_1 != nullptr ? *evfs_lock_fences_1() : own_lock_fences;
  const std::lock_guard<Mutex> held_{fences_.mutex};
};

}  // namespace

constinit LockFences own_lock_fences;

void LockFence::Enlist(Attachment& attachment, uint64_t volume_id) {
  attachment_ = &attachment;
  has_lost_ = HasLost;
  volume_id_ = volume_id;
  LockedList list;
  suspect_ = list.first() != nullptr;
  next_ = std::exchange(list.first(), this);
}

void LockFence::Withdraw() {
  LockedList list;
  LockFence** link = &list.first();
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link != nullptr) *link = next_;
  explained_ = true;
}

void LockFence::AlertOthers() {
  LockedList list;
  for (LockFence* other = list.first(); other != nullptr; other = other->next_) {
    if (other->volume_id_ == volume_id_) other->suspect_ = true;
  }
}

bool LockFence::HasLost(LockFence& fence) {
  Attachment& attachment = *fence.attachment_;
  if (attachment.alive()) return false;
  bool lost = false;
  attachment.files().ForEachLostLock([&lost](const File&) { lost = true; });
  if (lost && enforced && !fence.explained_.exchange(true)) {
    Complain("the engine for ", attachment.settings().device.view(),
             " has stopped, and this process has lost its locks; it cannot change the volume until "
             "it has closed the files that held them");
  }
  return lost;
}

[[gnu::noinline]] bool LockFence::LookAgain() {
  LockedList list;
  for (LockFence* other = list.first(); other != nullptr; other = other->next_) {
    if (other->volume_id_ == volume_id_ && other->has_lost_(*other)) return true;
  }
  suspect_ = false;
  return false;
}

void LockFence::ExplainLoss() {
  if (!explained_) HasLost(*this);
}

}  // namespace evfs::client
