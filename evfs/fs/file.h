// What the engine keeps of a regular file while it is in use. Owning poller only.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "evfs/base/sync.h"
#include "evfs/cache/event_chain.h"
#include "evfs/cache/mapping.h"
#include "evfs/cache/read_ahead.h"
#include "evfs/fs/journal.h"

namespace evfs::fs {

// Locks are taken in this order: `mapping_lock`, `chain`, Volume::reclaiming, `flush`. Nobody waits
// for room in the cache while holding `flush`, since write-back needs it to make room.
struct File {
  File(uint32_t inode_number, shm::Inode& shared)
      : number(inode_number), inode(shared), chain(shared), logged_size_bytes(shared.size_bytes) {}

  // Whether pages may be read from the device into the cache.
  bool may_fill() const { return direct_writes == 0 && !moving; }

  const uint32_t number;
  shm::Inode& inode;
  EventChain chain;
  // Held to write pages back, to put them in the journal, and to change where they lie.
  Mutex flush;

  // The size that the journal has. It grows only once the data below it is there too.
  uint64_t logged_size_bytes;
  // Must be durable before the next write to the device, which may reuse a place that was cut.
  Journal::Mark barrier = 0;
  // Page numbers, in no order.
  std::vector<uint32_t> dirty_pages;
  std::vector<uint32_t> unlogged_pages;
  // `unlogged_pages` is incomplete, so only write-back can persist the file.
  bool unlogged_overflow = false;
  bool times_unlogged = false;
  // Waits for write-back, since `dirty_since_ns`.
  bool queued = false;
  int64_t dirty_since_ns = 0;
  // For the next fsync.
  Status error;

  // Fills and direct I/O in flight, and the direct writes among them.
  uint32_t transfers = 0;
  uint32_t direct_writes = 0;
  // Clusters are being copied to other slots.
  bool moving = false;
  // Woken when any of those ends.
  WaitQueue progress;
  ReadAhead read_ahead;
  // Truncations and hole punches that have been asked for and are not done.
  uint32_t cuts_pending = 0;

  Mutex mapping_lock;
  std::unique_ptr<Mapping> mapping;
  // Some program had or wanted a mapping when they were last reviewed, or since.
  bool mapping_wanted = false;
  // Its lane's count of unmaps when the last whole harvest began.
  uint32_t unmaps_seen = 0;

  // It has no name and nobody holds it, so its data is of no more use.
  bool doomed = false;
  uint32_t users = 0;
  uint32_t idle_ticks = 0;
  // Its place in FileTable::active().
  uint32_t table_index = 0;
};

// Keeps a File, and its inode, from going away. Every task that suspends holds one, or is awaited
// by one that does.
class FileUse {
 public:
  explicit FileUse(File& file) : file_(&file) { ++file.users; }
  FileUse(FileUse&& other) noexcept : file_(std::exchange(other.file_, nullptr)) {}
  FileUse& operator=(FileUse&&) = delete;
  ~FileUse() {
    if (file_ != nullptr) --file_->users;
  }

  File& operator*() const { return *file_; }
  File* operator->() const { return file_; }

 private:
  File* file_;
};

class FileTable {
 public:
  explicit FileTable(shm::View view) : view_(view) {}

  File* Find(uint32_t inode) const {
    return inode < by_inode_.size() ? by_inode_[inode].get() : nullptr;
  }

  // The inode must be a regular file.
  File& Get(uint32_t inode) {
    File* file = Find(inode);
    if (file == nullptr) return Add(inode);
    file->idle_ticks = 0;
    return *file;
  }

  // Moves the last of active() into its place.
  void Erase(File& file) {
    active_.back()->table_index = file.table_index;
    active_[file.table_index] = active_.back();
    active_.pop_back();
    by_inode_[file.number].reset();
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
    if (inode >= by_inode_.size()) by_inode_.resize(inode + 1);
    by_inode_[inode] = std::make_unique<File>(inode, view_.inode(inode));
    by_inode_[inode]->table_index = active_.size();
    return *active_.emplace_back(by_inode_[inode].get());
  }

  shm::View view_;
  std::vector<std::unique_ptr<File>> by_inode_;
  std::vector<File*> active_;
};

}  // namespace evfs::fs
