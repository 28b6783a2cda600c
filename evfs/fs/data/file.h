// What the engine keeps of a regular file while it is in use. Its shard's poller only.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/sync.h"
#include "evfs/cache/event_chain.h"
#include "evfs/cache/mapping.h"
#include "evfs/cache/read_ahead.h"
#include "evfs/fs/data/transfer_gate.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// Each of the next seven is one file's part of an owner's state, and only that owner changes it.

class FileDirtyPages {
 public:
  bool empty() const { return pages_.empty(); }
  bool outgrew_journal() const { return overflow_; }

 private:
  friend class DirtyPages;
  // Page numbers, in no order: all dirty ones, and those with bytes that the journal lacks.
  std::vector<uint32_t> pages_;
  std::vector<uint32_t> unlogged_;
  // `unlogged_` is incomplete, so only write-back can persist the file.
  bool overflow_ = false;
};

class FileWriteBack {
 public:
  bool queued() const { return queued_; }

 private:
  friend class WriteBack;
  bool queued_ = false;
  int64_t since_ns_ = 0;
};

class FileError {
 public:
  const Status& status() const { return status_; }

 private:
  friend class WriteErrors;
  Status status_;
};

class FileLogged {
 public:
  explicit FileLogged(uint64_t size_bytes) : size_bytes_(size_bytes) {}

  // The size that the journal has. It grows only once the data below it is there too.
  uint64_t size_bytes() const { return size_bytes_; }

 private:
  friend class JournalLink;
  uint64_t size_bytes_;
  uint64_t barrier_ = 0;
  bool times_changed_ = false;
};

class FileCuts {
  friend class Placement;
  // Truncations and hole punches that have been asked for and are not done.
  uint32_t pending_ = 0;
};

// Whether it has no name and nobody holds it, so that its data is of no more use.
class FileDoomed {
 public:
  explicit operator bool() const { return doomed_; }

 private:
  friend class Reaper;
  bool doomed_ = false;
};

// Leads to the file's Mapping, if it has one.
class FileMapping {
 public:
  // Keeps it from being dropped, for one who suspends and does not hold the chain.
  class [[nodiscard]] Use {
   public:
    explicit Use(FileMapping& mapping) : mapping_(mapping) { ++mapping.users_; }
    Use(const Use&) = delete;
    ~Use() { --mapping_.users_; }

   private:
    FileMapping& mapping_;
  };

  explicit operator bool() const { return memfd_ != nullptr; }
  Mapping* operator->() const { return memfd_.get(); }
  Mapping& operator*() const { return *memfd_; }

 private:
  friend class Mappings;
  std::unique_ptr<Mapping> memfd_;
  Mutex lock_;
  uint32_t users_ = 0;
  // Some program had or wanted a mapping when they were last reviewed, or since.
  bool wanted_ = false;
  uint32_t idle_reviews_ = 0;

  friend class MappedStores;
  // Its lane's count of unmaps when the last whole scan began.
  uint32_t unmaps_seen_ = 0;

  friend class Pager;
  Range last_fault_;

  friend class CachedWrites;
  // What writes may still add to the parts that are filled whole, without asking.
  uint64_t claimed_bytes_ = 0;
};

// Locks are taken in this order: the mapping's, `chain`, the Reclaimer's, `flush`. Nobody waits for
// room in the cache while holding `flush`, since write-back needs it to make room.
class File {
 public:
  File(uint32_t inode_number, shm::Inode& shared)
      : number(inode_number), inode(shared), chain(shared), logged(shared.size_bytes) {}

  shm::NodeId id() const { return {number, inode.generation}; }
  bool has_unlogged_size() const { return inode.size_bytes != logged.size_bytes(); }
  bool in_use() const { return users_ != 0; }
  // Gives how often this has been called since the file was last asked for.
  uint32_t CountIdleTick() { return ++idle_ticks_; }

  // Brings the inode's flags in line with `mapping`.
  void ShowMapping() {
    uint32_t flags =
        inode.flags & ~(shm::kInodeMapped | shm::kInodeMappedWritable | shm::kInodeMappedWhole);
    if (mapping) {
      // A scan that holds the chain may be at the last suspects.
      const bool scanning = !chain.idle() && (inode.flags & shm::kInodeMappedWritable) != 0;
      flags |= shm::kInodeMapped | (mapping->whole() ? shm::kInodeMappedWhole : 0) |
               (mapping->stores().any() || scanning ? shm::kInodeMappedWritable : 0);
    }
    if (flags == inode.flags) return;
    const shm::Version::Change change(inode.content_version);
    inode.flags = flags;
  }

  const uint32_t number;
  shm::Inode& inode;
  EventChain chain;
  // Held to write pages back, to put them in the journal, and to change where they lie.
  Mutex flush;
  TransferGate gate;
  FileDirtyPages dirty;
  FileWriteBack write_back;
  FileError error;
  FileMapping mapping;
  FileLogged logged;
  FileCuts cuts;
  FileDoomed doomed;
  ReadAhead read_ahead;

 private:
  friend class FileUse;
  friend class FileTable;

  uint32_t users_ = 0;
  uint32_t idle_ticks_ = 0;
  // Its place in FileTable::active().
  uint32_t table_index_ = 0;
};

// Keeps a File, and its inode, from going away. Every task that suspends holds one, or is awaited
// by one that does.
class FileUse {
 public:
  explicit FileUse(File& file) : file_(&file) { ++file.users_; }
  FileUse(FileUse&& other) noexcept : file_(std::exchange(other.file_, nullptr)) {}
  FileUse& operator=(FileUse&&) = delete;
  ~FileUse() {
    if (file_ != nullptr) --file_->users_;
  }

  File& operator*() const { return *file_; }
  File* operator->() const { return file_; }

 private:
  File* file_;
};

class FileTable {
 public:
  explicit FileTable(shm::View view) : view_(view) {}

  // All inodes here are the shard's own.
  File* Find(uint32_t inode) const {
    const uint32_t index = view_.sharding().IndexOf(inode);
    return index < by_inode_.size() ? by_inode_[index].get() : nullptr;
  }
  File* Find(shm::NodeId node) const {
    File* file = Find(node.inode);
    return file != nullptr && file->id() == node ? file : nullptr;
  }
  // Whether it is a regular file that has not been freed.
  bool IsLive(shm::NodeId node) const {
    return node.inode < view_.geometry().max_inodes &&
           view_.inode(node.inode).IsLiveFile(node.generation);
  }
  // Null if it is not.
  File* Open(shm::NodeId node) {
    File* file = Find(node);
    if (file == nullptr) return IsLive(node) ? &Add(node.inode) : nullptr;
    file->idle_ticks_ = 0;
    return file;
  }

  File& OpenLive(uint32_t inode) {
    File* file = Find(inode);
    return file != nullptr ? *file : Add(inode);
  }

  // Moves the last of active() into its place.
  void Erase(File& file) {
    active_.back()->table_index_ = file.table_index_;
    active_[file.table_index_] = active_.back();
    active_.pop_back();
    by_inode_[view_.sharding().IndexOf(file.number)].reset();
  }

  const std::vector<File*>& active() const { return active_; }

  template <typename Predicate>
  std::vector<FileUse> Select(Predicate wanted) const {
    std::vector<FileUse> chosen;
    for (File* file : active_) {
      if (wanted(*file)) chosen.emplace_back(*file);
    }
    return chosen;
  }

 private:
  File& Add(uint32_t inode) {
    const uint32_t index = view_.sharding().IndexOf(inode);
    if (index >= by_inode_.size()) by_inode_.resize(index + 1);
    by_inode_[index] = std::make_unique<File>(inode, view_.inode(inode));
    by_inode_[index]->table_index_ = active_.size();
    return *active_.emplace_back(by_inode_[index].get());
  }

  shm::View view_;
  std::vector<std::unique_ptr<File>> by_inode_;
  std::vector<File*> active_;
};

}  // namespace evfs::fs
