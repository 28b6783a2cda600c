// A process's session with one engine. Any thread, signal handlers included.
#pragma once

#include "evfs/client/session/connection.h"
#include "evfs/client/session/file_table.h"
#include "evfs/client/session/lock_fence.h"
#include "evfs/client/session/queue_pair.h"

namespace evfs::client {

// A new session, made ahead for a child or for the program that an exec starts.
struct Heir {
  shm::SessionMemory& session() const { return *pages.get<shm::SessionMemory>(); }

  Greeting greeting;
  Pages pages;
};

class Attachment : public Connection {
 public:
  // `settings` must outlive it.
  static Result<Attachment*> Create(const VolumeSettings& settings, Greeting greeting);
  // One that has no engine, for files whose locks were lost before an exec.
  static Result<Attachment*> CreateLost(const VolumeSettings& settings, uint64_t volume_id);
  // Frees its memory, when no thread can be using it. Its descriptors are closed separately.
  void Destroy();
  void CloseDescriptors();
  // Lets go of an engine that has gone. From here on its files give EIO.
  void Retire();

  // EIO unless it is alive().
  Status CheckAlive() { return alive() ? Status() : Gone(); }
  // EROFS if it is read-only, and EIO while the process has lost a lock on the volume.
  Status MayChange() {
    return read_only_ ? RefuseChange() : Status(fence_.Closed() && LockFence::enforced ? EIO : 0);
  }
  // By the engine's choice, or by this process's.
  bool read_only() const { return read_only_; }
  // EROFS. If that was not this process's choice, it says so the first time.
  Status RefuseChange();
  LockFence& fence() { return fence_; }
  uint64_t volume_id() const { return volume_id_; }
  // What stat() shows as st_dev.
  dev_t device_number() const;

  QueuePairPool& queue_pairs() { return queue_pairs_; }
  // Call MayChange() first, if it is for a change.
  QueuePairLease TakeQueuePair(QueuePairUse use) {
    return QueuePairLease(queue_pairs_.Take(*this, use));
  }
  Result<shm::Reply> Call(const OutgoingCall& outgoing);
  // As QueuePair::Change().
  Result<shm::Reply> Change(const OutgoingCall& outgoing, const Attributes& subject);

  // `hello` has this one's `lock_owner` for an heir that keeps the process's locks.
  Result<Heir> MakeHeir(const shm::Hello& hello) const;
  // Before a fork, under Exclusive: a session that holds the open files. A process that forks again
  // and again with the same files lends one to all those children, and gets no heir here. Each then
  // makes its own when it first needs one.
  Result<std::optional<Heir>> PrepareFork();
  // In the child: changes to that session, and gives it.
  Result<shm::SessionMemory*> Become(std::optional<Heir> heir);

  // Returns once every write to the file that has returned is applied.
  Status AwaitWrites(NodeId node);
  // The same for all predictions.
  Status AwaitNames();
  // A regular file's size, and any inode's times, may be behind.
  Status ReadAttributes(NodeId node, Attributes& attributes);
  // As stat() gives them: with all writes, and the stores through mappings.
  Status ReadCurrentAttributes(NodeId node, Attributes& attributes);
  // The same, but it may leave out those stores.
  Status ReadWrittenAttributes(NodeId node, Attributes& attributes);

 private:
  Attachment() : Connection(&files_) {}

  static Result<Attachment*> Make(const VolumeSettings& settings, Pages view, Pages commons);
  static Result<Pages> MapSession(const Greeting& greeting, const shm::View& view);
  Status Gone();
  static void StopBorrowing(const Connection& connection);
  void MakeOwnSession();
  static bool HasLostLocks(void* attachment);

  Status TakeSession(Greeting& greeting, Pages session);

  LockFence fence_;
  uint64_t volume_id_ = 0;
  // Of the files at the latest fork.
  uint64_t fingerprint_ = 0;
  bool making_own_session_ = false;
  bool read_only_ = false;
  std::atomic<bool> refused_change_ = false;
  QueuePairPool queue_pairs_;
  FileTable files_{queue_pairs_};
};

inline Attachment& File::attachment() const { return static_cast<Attachment&>(*connection_); }

}  // namespace evfs::client
