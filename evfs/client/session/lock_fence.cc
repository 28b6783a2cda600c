#include "evfs/client/session/lock_fence.h"

#include <mutex>
#include <utility>

namespace evfs::client {
namespace {

// Each library holds its Exclusive across a fork, so no child finds the list locked.
class LockedList {
 public:
  LockFence*& first() { return fences_.first; }

 private:
  const Exclusive exclusive_;
  LockFences& fences_ = evfs_lock_fences_2 != nullptr ? *evfs_lock_fences_2() : own_lock_fences;
  const std::lock_guard<Mutex> held_{fences_.mutex};
};

}  // namespace

constinit LockFences own_lock_fences;

void LockFence::Enlist(bool (*has_lost)(void* owner), void* owner, uint64_t volume_id) {
  owner_ = owner;
  has_lost_ = has_lost;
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

[[gnu::noinline]] bool LockFence::LookAgain() {
  LockedList list;
  for (LockFence* other = list.first(); other != nullptr; other = other->next_) {
    if (other->volume_id_ == volume_id_ && other->has_lost_(other->owner_)) return true;
  }
  suspect_ = false;
  return false;
}

void LockFence::ExplainLoss() {
  if (!explained_) has_lost_(owner_);
}

}  // namespace evfs::client
