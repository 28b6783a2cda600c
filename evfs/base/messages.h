// Having another poller do something. Pollers share no lock: each piece of state has one that owns
// it, and the others send that one functions to run. For a poller to itself, each is a plain call.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "evfs/base/mailbox.h"
#include "evfs/base/sync.h"

namespace evfs {

inline PollerId ThisPoller() { return Mailbox::this_poller(); }
inline uint32_t PollerCount() {
  return Mailbox::current() != nullptr ? Mailbox::current()->pollers() : 1;
}

namespace messages_internal {

template <typename Work>
void Post(PollerId to, Work work, bool urgent) {
  struct Message final : Mailbox::Message {
    explicit Message(Work given) : work(std::move(given)) {}
    void Run() override { work(); }
    Work work;
  };
  Mailbox::current()->Post(to, std::make_unique<Message>(std::move(work)), urgent);
}

template <typename T, typename Work>
Task<> Answer(PollerId asker, Work& work, Completion<T>& answer) {
  T value = co_await work();
  Post(
      asker, [&answer, value = std::move(value)]() mutable { answer.Set(std::move(value)); }, true);
}

template <typename T, typename Work>
Task<T> AskAnother(PollerId to, Work work) {
  Completion<T> answer;
  Post(to, [asker = ThisPoller(), &work, &answer] { Detach(Answer(asker, work, answer)); }, true);
  ++Mailbox::current()->questions();
  T value = co_await answer;
  --Mailbox::current()->questions();
  co_return value;
}

}  // namespace messages_internal

// Has `to` call `work`, and does not wait for that.
template <typename Work>
void Tell(PollerId to, Work work) {
  to == ThisPoller() ? work() : messages_internal::Post(to, std::move(work), true);
}

// The same, for what can wait until `to` is awake anyway, which is at least twice a second.
template <typename Work>
void TellLater(PollerId to, Work work) {
  to == ThisPoller() ? work() : messages_internal::Post(to, std::move(work), false);
}

// Has `to` run the task that `work` gives, and gives its result. `work` must not be a coroutine
// itself. It may refer to the caller's variables, if nothing else changes them meanwhile.
template <typename Work>
auto Ask(PollerId to, Work work) {
  // GCC 12 may destroy it twice.
  static_assert(std::is_trivially_destructible_v<Work>);
  if (to == ThisPoller()) return work();
  return messages_internal::AskAnother<decltype(work().await_resume())>(to, work);
}

// An object of the first poller's, as the others may reach it.
template <typename T>
class OnFirstPoller {
 public:
  OnFirstPoller(T& object) : object_(&object) {}

  template <typename Work>
  void Tell(Work work) const {
    evfs::Tell(kFirstPoller, Bind(std::move(work)));
  }
  template <typename Work>
  void TellLater(Work work) const {
    evfs::TellLater(kFirstPoller, Bind(std::move(work)));
  }
  template <typename Work>
  auto Ask(Work work) const {
    return evfs::Ask(kFirstPoller, [object = object_, work] { return work(*object); });
  }

 private:
  template <typename Work>
  auto Bind(Work work) const {
    return [object = object_, work = std::move(work)]() mutable { work(*object); };
  }

  T* object_;
};

}  // namespace evfs
