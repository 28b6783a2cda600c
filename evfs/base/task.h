// Coroutines for the engine's side. Nothing here is thread-safe: a task stays on its poller.
//
// GCC 12 destroys twice an aggregate that is built with braces inside a co_await expression, and
// mishandles co_await inside ?:, && and ||. Name such values first.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace evfs {

namespace task_internal {

// Coroutine frames are recycled per thread, since one request makes several.
void* AllocateFrame(size_t bytes);
void FreeFrame(void* frame, size_t bytes);

struct PromiseBase {
  struct ResumeCaller : std::suspend_always {
    template <typename Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) noexcept {
      const std::coroutine_handle<> caller = self.promise().caller;
      return caller ? caller : std::noop_coroutine();
    }
  };

  static void* operator new(size_t bytes) { return AllocateFrame(bytes); }
  static void operator delete(void* frame, size_t bytes) { FreeFrame(frame, bytes); }
  std::suspend_always initial_suspend() noexcept { return {}; }
  ResumeCaller final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept { std::terminate(); }

  std::coroutine_handle<> caller;
};

template <typename T>
struct Promise : PromiseBase {
  void return_value(T result) { value.emplace(std::move(result)); }
  T Take() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct Promise<void> : PromiseBase {
  void return_void() {}
  void Take() {}
};

}  // namespace task_internal

// A chain of steps that starts when it is awaited and must then run to its end. Whatever it takes
// by reference or as a view must outlive it.
template <typename T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : task_internal::Promise<T> {
    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // A task that ends without suspending returns here, so loops of them do not grow the stack.
  bool await_ready() {
    handle_.resume();
    return handle_.done();
  }
  void await_suspend(std::coroutine_handle<> caller) { handle_.promise().caller = caller; }
  T await_resume() { return handle_.promise().Take(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// For a plain function that returns another's task on its fast path, and has none to return.
template <typename T>
Task<T> Finished(T result) {
  co_return result;
}

// Runs `task` up to its first suspension and lets it finish by itself. Prefer a TaskGroup, which
// can be drained.
void Detach(Task<> task);

// Queues a suspended coroutine. Completions go through here, so that they never run inside the
// code that caused them.
void Schedule(std::coroutine_handle<> coroutine);

// Lets the poller serve others before the task goes on, between two slices of a long chore.
struct LaterTurn : std::suspend_always {
  static void await_suspend(std::coroutine_handle<> self);
};

// Resumes this thread's queued coroutines until none is left but those that have asked for a
// LaterTurn meanwhile. Returns whether there was one.
bool RunScheduled();
// Whether a task waits for a LaterTurn.
bool HasChores();

}  // namespace evfs
