#pragma once

#include <cstddef>
#include <utility>

#include "evfs/base/sync.h"

namespace evfs {

// A limit on how many tasks do something at once, served in order:
// `const Slots::Held slot = co_await slots.Take();`
class Slots {
 public:
  class [[nodiscard]] Held {
   public:
    explicit Held(Slots& slots) : slots_(&slots) {}
    Held(Held&& other) noexcept : slots_(std::exchange(other.slots_, nullptr)) {}
    Held& operator=(Held&&) = delete;
    ~Held() {
      if (slots_ == nullptr) return;
      if (slots_->waiters_.empty()) --slots_->taken_;
      slots_->waiters_.WakeOne();
    }

   private:
    Slots* slots_;
  };

  struct Taker : WaitQueue::Waiter {
    explicit Taker(Slots& owner) : Waiter(owner.waiters_), slots(&owner) {}
    bool await_ready() const {
      if (slots->taken_ == slots->limit_) return false;
      ++slots->taken_;
      return true;
    }
    Held await_resume() const { return Held(*slots); }

    Slots* slots;
  };

  explicit Slots(size_t limit) : limit_(limit) {}

  [[nodiscard]] Taker Take() { return Taker(*this); }
  size_t taken() const { return taken_; }

 private:
  const size_t limit_;
  size_t taken_ = 0;
  WaitQueue waiters_;
};

}  // namespace evfs
