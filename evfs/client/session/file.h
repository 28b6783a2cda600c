// An open file: a reference that keeps the inode, and the offset and flags that dup() and fork()
// share. Any thread, signal handlers included.
//
// A call takes no count on the file, so one that races with the last Release() may fail, or see
// the file that is opened next. It never touches freed memory.
#pragma once

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <atomic>

#include "evfs/client/session/queue_pair.h"
#include "evfs/shm/commons.h"

namespace evfs::client {

class Attachment;

class File {
 public:
  // Description::client_state. After an append, the offset is wherever the engine put its end.
  static constexpr uint32_t kOffsetAtAppend = 1;
  static constexpr uint32_t kEverLocked = 2;
  // It was opened with O_TMPFILE and O_EXCL.
  static constexpr uint32_t kNeverLinked = 4;
  // The open made the file.
  static constexpr uint32_t kCreated = 8;
  static constexpr uint32_t kHasOwner = 16;

  // The kinds of lock that were held through it when its engine went.
  static constexpr uint32_t kLostOwnLock = 1;
  static constexpr uint32_t kLostProcessLock = 2;

  File() {}

  // attachment.h defines it.
  inline Attachment& attachment() const;
  Connection& connection() const { return *connection_; }
  shm::NodeId node() const { return node_; }
  uint32_t reference() const { return reference_; }
  shm::Description& description() const { return *description_; }
  // As F_GETFL gives them.
  int flags() const {
    return static_cast<int>(description_->open_flags.load(std::memory_order_relaxed));
  }

  bool regular() const { return S_ISREG(mode_); }
  bool directory() const { return S_ISDIR(mode_); }
  bool readable() const { return readable_; }
  bool writable() const { return writable_; }
  bool path_only() const { return path_only_; }
  // Whether a write may have set-id bits to clear, going by the mode that was last noted.
  bool set_id() const { return (mode_ & (S_ISUID | S_ISGID)) != 0; }
  void NoteMode(uint32_t mode) { mode_ = mode; }

  // The directory that it was opened in: where to look first for its name.
  uint32_t home() const { return description_->client_word.load(std::memory_order_relaxed); }

  // A call on the file, on behalf of this open of it.
  OutgoingCall MakeCall(const shm::Call& call, uint64_t offset_bytes = 0) const {
    return {node_, offset_bytes, description_number_, description_serial_, call};
  }

  // Tells those who watch the file of an inotify event that the engine does not see.
  void Report(uint32_t event) const {
    if ((connection_->reader().Watched(node_.inode) & event) != 0) [[unlikely]]
      SendReport(event);
  }

  // Once the attachment is no longer alive.
  uint32_t LostLocks() const;

  // False if it has been closed meanwhile.
  bool Retain();
  void Release();

  // Counts a mapping, which also retains the file. Under Exclusive.
  bool AddMapping();
  void RemoveMapping();

 private:
  friend class FileTable;

  void SendReport(uint32_t event) const;

  Connection* connection_;
  shm::Description* description_;
  shm::NodeId node_;
  uint32_t description_number_;
  uint32_t description_serial_;
  uint32_t mode_;
  uint32_t reference_;
  std::atomic<uint32_t> uses_;
  uint32_t mappings_;
  // FileTable's count of hand-overs when it was opened.
  uint32_t hand_overs_;
  // FileTable's number for the process that has asked for a lock of its own through it, or 0.
  std::atomic<uint32_t> locker_;
  mutable std::atomic<uint32_t> lost_locks_;
  bool readable_;
  bool writable_;
  bool path_only_;
};

}  // namespace evfs::client
