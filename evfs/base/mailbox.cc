#include "evfs/base/mailbox.h"

namespace evfs {
namespace {

// Bounds what gathers for a poller that sleeps.
constexpr uint32_t kMaxUnannounced = 1024;

void DeleteAll(Mailbox::Message* message) {
  while (message != nullptr) delete std::exchange(message, message->next);
}

}  // namespace

std::unique_ptr<Mailbox::Group> Mailbox::MakeGroup(uint32_t pollers) {
  auto group = std::make_unique<Group>();
  while (group->size() < pollers) group->emplace_back(*group, group->size(), pollers);
  return group;
}

Mailbox::~Mailbox() {
  DeleteAll(inbox_.TakeAll());
  for (const Outbox& outbox : outboxes_) DeleteAll(outbox.newest);
  if (current_mailbox == this) Become(nullptr);
}

void Mailbox::Post(PollerId to, std::unique_ptr<Message> message, bool urgent) {
  Outbox& outbox = outboxes_[to];
  message->sender = poller_;
  message->urgent = urgent;
  message->next = outbox.newest;
  outbox.newest = message.release();
  outbox.urgent |= urgent || ++outbox.unannounced >= kMaxUnannounced;
  if (outbox.oldest != nullptr) return;
  outbox.oldest = outbox.newest;
  addressees_.push_back(to);
}

void Mailbox::SendPosted() {
  for (const PollerId to : addressees_) {
    Outbox& outbox = outboxes_[to];
    Mailbox& receiver = group_[to];
    receiver.inbox_.Push(std::exchange(outbox.newest, nullptr),
                         std::exchange(outbox.oldest, nullptr));
    if (!std::exchange(outbox.urgent, false)) continue;
    outbox.unannounced = 0;
    if (receiver.asleep_.exchange(false, std::memory_order_seq_cst)) receiver.wake_();
  }
  addressees_.clear();
}

Mailbox::Delivery Mailbox::Deliver() {
  for (Message* message = inbox_.TakeAll(); message != nullptr; message = message->next) {
    waiting_.emplace_back(message);
  }
  Delivery delivery;
  if (waiting_.empty()) return delivery;
  // Once one of a sender's is left waiting, all its later ones must be, whoever calls Resume().
  std::bitset<kMaxPollers> passed_over;
  for (std::unique_ptr<Message>& message : waiting_) {
    passed_over |= paused_;
    if (passed_over[message->sender]) continue;
    delivery = {true, delivery.urgent || message->urgent};
    std::exchange(message, nullptr)->Run();
  }
  std::erase(waiting_, nullptr);
  return delivery;
}

}  // namespace evfs
