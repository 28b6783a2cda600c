// A session's open files, one for each of its references. It takes no lock.
#pragma once

#include <atomic>
#include <bit>

#include "evfs/client/session/file.h"
#include "evfs/shm/reader.h"

namespace evfs::client {

class FileTable {
 public:
  // Its memory must be zeroes.
  explicit FileTable(QueuePairPool& queue_pairs) : queue_pairs_(&queue_pairs) {}
  void Free() { files_.Free(); }

  // To open: Reserve(), have the reference hold a node, and Complete(). Release() undoes any of it.
  Result<File*> Reserve(Connection& connection);
  // ENOENT if the node has lost its last name, unless the caller holds it some other way.
  Status Hold(File& file, shm::NodeId node, bool already_held);
  static void Complete(File& file, shm::NodeId node, uint32_t mode, int flags, uint32_t home);

  // While one exists, files are being copied to an heir, so their descriptions are not reused.
  class [[nodiscard]] HandOver {
   public:
    explicit HandOver(FileTable& table) : table_(table) { ++table_.hand_overs_; }
    HandOver(const HandOver&) = delete;
    ~HandOver() { ++table_.hand_overs_; }

    void Copy(const File& file, shm::SessionMemory& heir, bool with_mappings) const;
    void CopyAll(shm::SessionMemory& heir) const;

   private:
    FileTable& table_;
  };

  // After an exec: the file for a reference that was handed over, with one more use.
  Result<File*> Inherit(Connection& connection, uint32_t reference);
  // The file of a Ticket, which must exist until this returns.
  Result<File*> Receive(Connection& connection, shm::NodeId node, uint32_t description);

  // After a fork, in which other threads may have been opening and closing files: forget all uses,
  // count again those that the child has, and close the rest. Recount() is false for a file that
  // came too late to be handed over to `session`, which is null for CloseUnused() if it is
  // borrowed.
  void ForgetUses();
  static bool Recount(File& file, const shm::SessionMemory& session);
  void CloseUnused(shm::SessionMemory* session);

  // It differs when other files are open or mapped.
  uint64_t Fingerprint();
  bool any_open() const;

  // Whether the process may hold locks of its own on the inode.
  bool MayHaveLocked(uint32_t inode) const { return (locked_.load() & LockBit(inode)) != 0; }
  void NoteLocked(File& file);
  // In the child of a fork, which has none of its parent's, in any table.
  void ForgetLocks() {
    if (locked_ != 0) locked_ = 0;
  }
  static void BecomeAnotherProcess() { ++process_number; }

  // These are for an attachment that is no longer alive.
  template <typename Visit>
  void ForEachLostLock(Visit visit) {
    ForEachTaken([&](uint32_t reference) {
      if (file(reference).uses_ != 0 && file(reference).LostLocks() != 0) visit(file(reference));
    });
  }
  // A descriptor of the node has been closed, so the process expects to have no lock on it.
  void ForgetProcessLocks(shm::NodeId node);
  // After an exec: a file that stands for one whose LostLocks() were `locks`.
  Result<File*> InheritLost(Connection& connection, shm::NodeId node, uint32_t locks);

 private:
  friend class File;
  static constexpr uint32_t kWordBits = 64;

  static uint64_t LockBit(uint32_t inode) { return uint64_t{1} << inode % kWordBits; }
  Result<File*> Take(Connection& connection);
  File& Prepare(Connection& connection, uint32_t reference);
  static Result<File*> Share(File& inherited);
  static Status Describe(File& file);
  Status Call(Connection& connection, const OutgoingCall& outgoing);
  void Close(File& file);
  template <typename Visit>
  void ForEachTaken(Visit visit) {
    for (uint32_t word = 0; word < used_words_; ++word) {
      for (uint64_t bits = std::atomic_ref(taken_[word]).load(); bits != 0; bits &= bits - 1) {
        visit(word * kWordBits + std::countr_zero(bits));
      }
    }
  }

  static constinit inline uint32_t process_number = 1;

  QueuePairPool* queue_pairs_;
  // Odd during a hand-over.
  std::atomic<uint32_t> hand_overs_;
  std::atomic<uint32_t> used_words_;
  std::atomic<uint64_t> locked_;
  // Plain words, so that making the table does not touch them all.
  uint64_t taken_[shm::kMaxReferences / kWordBits];
  File& file(uint32_t reference) { return files_[reference]; }
  Table<File, 1024, shm::kMaxReferences> files_;
};

}  // namespace evfs::client
