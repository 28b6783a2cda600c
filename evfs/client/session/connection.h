#pragma once

#include <span>
#include <string_view>

#include "evfs/client/runtime/memory.h"
#include "evfs/client/runtime/own_descriptors.h"
#include "evfs/shm/reader.h"
#include "evfs/shm/session.h"

namespace evfs::client {

using shm::Attributes;
using shm::CallKind;
using shm::NodeId;

// The memory and the socket that a process shares with one engine: the part of an Attachment that
// its queue pairs and files need. Any thread, signal handlers included.
class Connection {
 public:
  bool alive() const { return reader_.view().engine_alive() && !broken_; }

  const shm::Reader& reader() const { return reader_; }
  shm::Commons& commons() const { return *commons_.get<shm::Commons>(); }
  shm::SessionMemory& session() const { return *session_.get<shm::SessionMemory>(); }
  uint64_t lock_owner() const { return lock_owner_; }
  int socket() const { return socket_.get(); }

  void Wake(PollerId poller);
  // Sleeps while the futex `word` has `value`, until the monotonic clock reaches the deadline. It
  // may return sooner. EINTR after a signal handler without SA_RESTART, and EIO if the engine has
  // gone.
  Status Sleep(void* word, uint32_t value, int64_t deadline_ns);

  // Answers from the view, which may lack writes and predictions. ENOENT if the name or the inode
  // is gone.
  Status Lookup(NodeId directory, std::string_view name, NodeId& found) const {
    return Ask([&] { return reader_.Lookup(directory, name, found); });
  }
  Status Parent(NodeId directory, NodeId& found) const {
    return Ask([&] { return reader_.Parent(directory, found); });
  }
  Status OwnText(NodeId node, std::span<char> text, size_t& length) const {
    return Ask([&] { return reader_.OwnText(node, text, length); });
  }
  Status ReadAppliedAttributes(NodeId node, Attributes& attributes) const {
    return Ask([&] { return reader_.ReadAttributes(node, attributes); });
  }

 protected:
  Connection() {}

  shm::Reader reader_;
  shm::Cell<bool> broken_;
  Pages view_;
  Pages commons_;
  Pages session_;
  OwnFd socket_;
  uint64_t lock_owner_ = 0;

 private:
  template <typename Question>
  Status Ask(Question question) const {
    for (uint32_t tries = 0;; ++tries) {
      const shm::Answer answer = question();
      if (answer == shm::Answer::kFound) return {};
      if (!alive()) return Status(EIO);
      if (answer == shm::Answer::kMissing) return Status(ENOENT);
      BackOff(tries);
    }
  }
  static void BackOff(uint32_t tries);
  // Notices if the engine has ended the session.
  void CheckSocket();
};

}  // namespace evfs::client
