// Keeps a process that has lost locks with their engine from changing the volume through a later
// one, until it has closed the files that held them. Any thread, signal handlers included.
#pragma once

#include <atomic>
#include <cstdint>

#include "evfs/client/runtime/exclusive.h"

namespace evfs::client {

class LockFence;

// All fences of the process. The preload and the C interface are separate libraries with sessions
// of their own, so the preload shares its list, under a name that changes with these layouts.
struct LockFences {
  Mutex mutex;
  LockFence* first = nullptr;
};
extern "C" [[gnu::weak, gnu::visibility("default")]] LockFences* evfs_lock_fences_2();
// This library's own.
extern constinit LockFences own_lock_fences;

// One for each attachment, live or not.
class LockFence {
 public:
  // For a process that holds locks for others, and fences those itself. It then gets no EIO and no
  // line, but Closed() still tells.
  static constinit inline bool enforced = true;

  // `has_lost` says whether `owner` has a file open that has lost a lock. Another library's fence
  // may call it.
  void Enlist(bool (*has_lost)(void* owner), void* owner, uint64_t volume_id);
  // For that function: true if it is to write the line.
  bool TakeTurnToExplain() { return enforced && !explained_.exchange(true); }
  // From here on, the attachment's locks concern nobody. It may be called twice.
  void Withdraw();
  // The attachment has lost its engine, so the others must look again.
  void AlertOthers();

  // Whether the process has a file open that has lost a lock on this volume. If so, one line has
  // said why.
  bool Closed() { return suspect_.load(std::memory_order_relaxed) && LookAgain(); }
  // Writes that line, if this attachment is one that has lost a lock.
  void ExplainLoss();

 private:
  bool LookAgain();

  LockFence* next_ = nullptr;
  void* owner_ = nullptr;
  bool (*has_lost_)(void*) = nullptr;
  uint64_t volume_id_ = 0;
  std::atomic<bool> suspect_ = false;
  std::atomic<bool> explained_ = false;
};

}  // namespace evfs::client
