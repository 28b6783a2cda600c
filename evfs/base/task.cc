#include "evfs/base/task.h"

#include <array>
#include <vector>

#include "evfs/base/chore_queue.h"

namespace evfs {
namespace {

// Keeps freed frames by size class. Off under AddressSanitizer, which must see each one freed.
class FramePool {
 public:
  ~FramePool() {
    for (const std::vector<void*>& frames : spare_) {
      for (void* frame : frames) ::operator delete(frame);
    }
  }

  void* Allocate(size_t bytes) {
    const size_t size_class = bytes / kStepBytes;
    if (size_class >= spare_.size() || spare_[size_class].empty()) {
      return ::operator new((size_class + 1) * kStepBytes);
    }
    void* frame = spare_[size_class].back();
    spare_[size_class].pop_back();
    return frame;
  }

  void Free(void* frame, size_t bytes) {
    const size_t size_class = bytes / kStepBytes;
    if (size_class < spare_.size() && spare_[size_class].size() < kMaxSpare) {
      spare_[size_class].push_back(frame);
    } else {
      ::operator delete(frame);
    }
  }

 private:
  static constexpr size_t kStepBytes = 128;
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kMaxSpare = 0;
#else
  static constexpr size_t kMaxSpare = 256;
#endif

  std::array<std::vector<void*>, 16> spare_;
};

struct Detached {
  struct promise_type : task_internal::Promise<void> {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
  };
};

Detached RunDetached(Task<> task) { co_await task; }

thread_local FramePool frame_pool;
thread_local std::vector<std::coroutine_handle<>> scheduled;
thread_local std::vector<std::coroutine_handle<>> running;
thread_local ChoreQueue own_chores;
thread_local ChoreQueue* other_chores = nullptr;

ChoreQueue& Chores() { return other_chores != nullptr ? *other_chores : own_chores; }

}  // namespace

void* task_internal::AllocateFrame(size_t bytes) { return frame_pool.Allocate(bytes); }
void task_internal::FreeFrame(void* frame, size_t bytes) { frame_pool.Free(frame, bytes); }

void Detach(Task<> task) { RunDetached(std::move(task)); }

void Schedule(std::coroutine_handle<> coroutine) { scheduled.push_back(coroutine); }

void LaterTurn::await_suspend(std::coroutine_handle<> self) { Chores().push_back(self); }

void SetChoreQueue(ChoreQueue* queue) { other_chores = queue; }

bool HasChores() { return !Chores().empty(); }

bool RunScheduled() {
  if (ChoreQueue& later = Chores(); !later.empty()) [[unlikely]] {
    scheduled.insert(scheduled.end(), later.begin(), later.end());
    later.clear();
  }
  if (scheduled.empty()) return false;
  while (!scheduled.empty()) {
    running.swap(scheduled);
    for (const std::coroutine_handle<> coroutine : running) coroutine.resume();
    running.clear();
  }
  return true;
}

}  // namespace evfs
