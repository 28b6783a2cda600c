// How messages get from one poller to another. messages.h is the way to send them.
#pragma once

#include <atomic>
#include <bitset>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "evfs/base/inbox.h"
#include "evfs/base/poller_id.h"

namespace evfs {

// One poller's messages, coming and going. Those from one poller to another run in the order they
// were posted, and all that leave in one Send() run without a task of the receiver in between.
class Mailbox {
 public:
  struct Message {
    virtual ~Message() = default;
    virtual void Run() = 0;

    Message* next = nullptr;
    PollerId sender = kFirstPoller;
    bool urgent = false;
  };

  struct Delivery {
    bool any = false;
    // Its sender may be waiting.
    bool urgent = false;
  };

  // One for each poller of an engine. Messages that are left at the end never run.
  using Group = std::deque<Mailbox>;
  static std::unique_ptr<Group> MakeGroup(uint32_t pollers);

  Mailbox(Group& group, PollerId poller, uint32_t pollers)
      : group_(group), poller_(poller), outboxes_(pollers) {}
  ~Mailbox();

  // Makes the calling thread the poller of `mailbox`. With null, it is a first poller that has no
  // others, as every thread is to begin with.
  static void Become(Mailbox* mailbox) {
    current_mailbox = mailbox;
    current_poller = mailbox != nullptr ? mailbox->poller_ : kFirstPoller;
  }
  static Mailbox* current() { return current_mailbox; }
  static PollerId this_poller() { return current_poller; }

  // All else is for its own poller.

  uint32_t pollers() const { return outboxes_.size(); }

  // Keeps the message for Send().
  void Post(PollerId to, std::unique_ptr<Message> message, bool urgent);
  // Between tasks only. It wakes a receiver for an urgent message, or for many others.
  void Send() {
    if (!addressees_.empty()) SendPosted();
  }
  // Runs the messages that have come. Follow it with RunScheduled().
  Delivery Deliver();

  // Further messages from `sender` wait until Resume(), and then for the next Deliver().
  void Pause(PollerId sender) { paused_.set(sender); }
  void Resume() { paused_.reset(); }
  bool has_undelivered() const { return !waiting_.empty(); }

  // `wake` is called on the sender's thread. Deliver() once more after announcing a sleep.
  void SetWaker(std::function<void()> wake) { wake_ = std::move(wake); }
  // Pairs with the look in SendPosted(): the sender sees this, or Deliver() sees its message.
  void AnnounceSleep() { asleep_.store(true, std::memory_order_seq_cst); }
  void AnnounceAwake() { asleep_.store(false, std::memory_order_relaxed); }

  // Tasks of this poller that wait for another's answer.
  uint32_t& questions() { return questions_; }

 private:
  struct Outbox {
    Message* newest = nullptr;
    Message* oldest = nullptr;
    bool urgent = false;
    // Since the last one that could wake the receiver.
    uint32_t unannounced = 0;
  };

  void SendPosted();

  static constinit inline thread_local Mailbox* current_mailbox = nullptr;
  static constinit inline thread_local PollerId current_poller = kFirstPoller;

  // What senders touch.
  Inbox<Message> inbox_;
  std::atomic<bool> asleep_ = false;
  std::function<void()> wake_;

  alignas(kCacheLineBytes) Group& group_;
  const PollerId poller_;
  std::vector<Outbox> outboxes_;
  std::vector<PollerId> addressees_;
  std::bitset<kMaxPollers> paused_;
  std::vector<std::unique_ptr<Message>> waiting_;
  uint32_t questions_ = 0;
};

}  // namespace evfs
