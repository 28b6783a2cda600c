// Ways for the tasks of one poller to wait for each other. Waiters resume from RunScheduled().
#pragma once

#include <coroutine>
#include <cstddef>
#include <optional>
#include <utility>

#include "evfs/base/result.h"
#include "evfs/base/task.h"

namespace evfs {

// Tasks that wait for a condition, oldest first: `while (!condition) co_await queue.Wait();`
class WaitQueue {
 public:
  struct Waiter : std::suspend_always {
    explicit Waiter(WaitQueue& owner) : queue(&owner) {}
    void await_suspend(std::coroutine_handle<> self) {
      coroutine = self;
      (queue->first_ == nullptr ? queue->first_ : queue->last_->next) = this;
      queue->last_ = this;
    }

    WaitQueue* queue;
    Waiter* next = nullptr;
    std::coroutine_handle<> coroutine;
  };

  WaitQueue() = default;
  WaitQueue(const WaitQueue&) = delete;
  WaitQueue& operator=(const WaitQueue&) = delete;

  [[nodiscard]] Waiter Wait() { return Waiter(*this); }
  bool empty() const { return first_ == nullptr; }

  void WakeOne() {
    if (first_ != nullptr) Schedule(std::exchange(first_, first_->next)->coroutine);
  }
  void WakeAll() {
    while (first_ != nullptr) WakeOne();
  }

 private:
  Waiter* first_ = nullptr;
  Waiter* last_ = nullptr;
};

// A lock that is handed on in the order it was asked for: `auto held = co_await mutex.Lock();`
class Mutex {
 public:
  class [[nodiscard]] Guard {
   public:
    explicit Guard(Mutex& mutex) : mutex_(&mutex) {}
    Guard(Guard&& other) noexcept : mutex_(std::exchange(other.mutex_, nullptr)) {}
    Guard& operator=(Guard&&) = delete;
    ~Guard() { Unlock(); }

    void Unlock() {
      if (mutex_ == nullptr) return;
      mutex_->locked_ = !mutex_->waiters_.empty();
      std::exchange(mutex_, nullptr)->waiters_.WakeOne();
    }

   private:
    Mutex* mutex_;
  };

  struct Locker : WaitQueue::Waiter {
    explicit Locker(Mutex& owner) : Waiter(owner.waiters_), mutex(&owner) {}
    bool await_ready() const { return !std::exchange(mutex->locked_, true); }
    Guard await_resume() const { return Guard(*mutex); }

    Mutex* mutex;
  };

  [[nodiscard]] Locker Lock() { return Locker(*this); }
  bool locked() const { return locked_; }

 private:
  WaitQueue waiters_;
  bool locked_ = false;
};

// One result that a callback delivers to one task, before or after the task awaits it.
template <typename T>
class Completion {
 public:
  Completion() = default;
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  void Set(T value) {
    value_.emplace(std::move(value));
    if (waiter_) Schedule(waiter_);
  }

  bool await_ready() const { return value_.has_value(); }
  void await_suspend(std::coroutine_handle<> waiter) { waiter_ = waiter; }
  T await_resume() { return std::move(*value_); }

 private:
  std::optional<T> value_;
  std::coroutine_handle<> waiter_;
};

// Tasks that run side by side. It must be empty when it is destroyed.
class TaskGroup {
 public:
  // Runs `task` up to its first suspension.
  void Spawn(Task<Status> task) { Detach(Run(std::move(task))); }
  size_t size() const { return running_; }

  Task<> WaitForFewerThan(size_t limit) {
    while (running_ >= limit) co_await finished_.Wait();
  }
  // Waits for all of them, and gives the first failure since the last Join().
  Task<Status> Join() {
    co_await WaitForFewerThan(1);
    co_return std::exchange(failure_, Status());
  }

 private:
  Task<> Run(Task<Status> task) {
    ++running_;
    Status status = co_await task;
    if (failure_.ok()) failure_ = std::move(status);
    --running_;
    finished_.WakeAll();
  }

  size_t running_ = 0;
  Status failure_;
  WaitQueue finished_;
};

}  // namespace evfs
