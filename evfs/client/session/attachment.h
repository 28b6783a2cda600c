// A process's session with one engine. Any thread, signal handlers included.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "evfs/client/runtime/memory.h"
#include "evfs/client/runtime/own_descriptors.h"
#include "evfs/client/session/engine_link.h"
#include "evfs/client/session/file_table.h"
#include "evfs/client/session/lock_fence.h"
#include "evfs/client/session/queue_pair.h"
#include "evfs/shm/reader.h"

namespace evfs::client {

using shm::Attributes;
using shm::CallKind;
using shm::NodeId;

// A new session, made ahead for a child or for the program that an exec starts.
struct Heir {
  shm::SessionMemory& session() const { return *pages.get<shm::SessionMemory>(); }

  Greeting greeting;
  Pages pages;
};

class Attachment {
 public:
  // `settings` must outlive it.
  static Result<Attachment*> Create(const VolumeSettings& settings, Greeting greeting);
  // One that has no engine, for files whose locks were lost before an exec.
  static Result<Attachment*> CreateLost(const VolumeSettings& settings, uint64_t volume_id);
  // Frees its memory, when no thread can be using it. The socket is closed separately.
  void Destroy();
  void CloseSocket() { socket_.Close(); }
  // Lets go of an engine that has gone. From here on its files give EIO.
  void Retire();

  bool alive() const { return reader_.view().engine_alive() && !broken_; }
  // EIO unless it is.
  Status CheckAlive() { return alive() ? Status() : Gone(); }
  // EIO while the process has lost a lock on the volume.
  Status MayChange() { return Status(fence_.Closed() && LockFence::enforced ? EIO : 0); }
  LockFence& fence() { return fence_; }
  uint64_t volume_id() const { return volume_id_; }
  const VolumeSettings& settings() const { return *settings_; }
  const shm::Reader& reader() const { return reader_; }
  shm::Commons& commons() const { return *commons_.get<shm::Commons>(); }
  shm::SessionMemory& session() const { return *session_.get<shm::SessionMemory>(); }
  FileTable& files() { return files_; }
  int socket() const { return socket_.get(); }
  uint64_t lock_owner() const { return lock_owner_; }
  // What stat() shows as st_dev.
  dev_t device_number() const;

  QueuePairPool& queue_pairs() { return queue_pairs_; }
  // Call MayChange() first, if it is for a change.
  QueuePairLease TakeQueuePair(QueuePairUse use) {
    return QueuePairLease(queue_pairs_.Take(*this, use));
  }
  Result<shm::Reply> Call(const OutgoingCall& outgoing);
  // A further connection to the same engine.
  Result<Greeting> Greet(const shm::Hello& hello) const;

  void Wake(PollerId poller);
  // Sleeps while the futex `word` has `value`, until the monotonic clock reaches the deadline. It
  // may return sooner. EINTR after a signal handler without SA_RESTART, and EIO if the engine has
  // gone.
  Status Sleep(void* word, uint32_t value, int64_t deadline_ns);

  // `lock_owner` is this one's for an heir that keeps the process's locks, or else 0.
  Result<Heir> MakeHeir(uint64_t lock_owner) const;
  // In the child of a fork: changes to the session that was made for it.
  Status Become(Heir heir);

  // Answers from shared memory. ENOENT if the name or the inode is gone.
  Status Lookup(NodeId directory, std::string_view name, NodeId& found) const {
    return Ask([&] { return reader_.Lookup(directory, name, found); });
  }
  Status Parent(NodeId directory, NodeId& found) const {
    return Ask([&] { return reader_.Parent(directory, found); });
  }
  Status OwnText(NodeId node, std::span<char> text, size_t& length) const {
    return Ask([&] { return reader_.OwnText(node, text, length); });
  }
  // A regular file's size and times may be behind.
  Status ReadAttributes(NodeId node, Attributes& attributes) const {
    return Ask([&] { return reader_.ReadAttributes(node, attributes); });
  }
  // Returns once every write to the file that has returned is applied.
  Status AwaitWrites(NodeId node);
  // As stat() gives them: after those writes, and after the stores through mappings.
  Status ReadCurrentAttributes(NodeId node, Attributes& attributes);

 private:
  Attachment() {}

  static Result<Attachment*> Make(const VolumeSettings& settings, Pages view, Pages commons);
  Status Gone();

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
  Status TakeSession(Greeting& greeting, Pages session);

  shm::Reader reader_;
  shm::Cell<bool> broken_;
  LockFence fence_;
  uint64_t volume_id_ = 0;
  const VolumeSettings* settings_ = nullptr;
  Pages view_;
  Pages commons_;
  Pages session_;
  OwnFd socket_;
  uint64_t lock_owner_ = 0;
  QueuePairPool queue_pairs_;
  FileTable files_;
};

}  // namespace evfs::client
