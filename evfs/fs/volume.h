#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>
#include <vector>

#include "evfs/base/counters.h"
#include "evfs/base/log.h"
#include "evfs/base/region.h"
#include "evfs/blob/blob_store.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/clients.h"
#include "evfs/fs/file.h"
#include "evfs/fs/journal.h"
#include "evfs/fs/layouts.h"
#include "evfs/fs/packs.h"
#include "evfs/fs/space.h"
#include "evfs/fs/tree.h"
#include "evfs/fs/write_merger.h"

namespace evfs::fs {

struct VolumeOptions {
  uint64_t cache_bytes = 4 * kMiB;
  uint32_t dirty_percent = 20;
  // For all mapped ranges together.
  uint64_t max_mapped_bytes = kGiB;
};

// A mounted volume: the state that the operations in this folder work on. mount.h makes one, and
// must end it. Owning poller only.
struct Volume final : Journal::Source {
  // With no inode at all.
  static Result<std::unique_ptr<Volume>> Create(BlobStore& store, const VolumeOptions& options,
                                                uint64_t volume_id);
  Volume(BlobStore& blobs, const VolumeOptions& chosen, Region view_memory, Region commons_memory);

  // Makes a change that the caller has checked, in memory and in the journal.
  template <typename Body>
  void Change(const Body& body, std::string_view tail = {}) {
    EVFS_CHECK(tree.Apply(body, tail).ok());
    journal.Append(body, tail);
  }
  // The inode's attributes, with the size that may become durable.
  InodeRecord LoggedInode(uint32_t number) const;
  // Keeps a failure that no call is waiting for, so that the next fsync and syncfs report it.
  void Latch(File& file, const Status& failure);

  uint64_t SnapshotBytes() const override;
  void AppendSnapshot(std::string& records) override;
  void AppendJournalledPages(std::string& records) override;

  BlobStore& store;
  const VolumeOptions options;
  const Region view_region;
  const Region commons_region;
  const shm::View view;
  shm::Commons& commons;
  Counters counters;
  PageCache cache;
  Tree tree;
  Layouts layouts;
  Packs packs;
  Journal journal;
  Space space;
  FileTable files;
  WriteMerger merger{store};

  Clients no_clients;
  Clients* clients = &no_clients;
  // Work that no call waits for. It reports its own failures.
  TaskGroup background;
  // A monotonic clock, as of the latest Tick().
  int64_t now_ns = 0;
  // For the next syncfs.
  Status error;

  struct WriteBackState {
    // Oldest first. It may name files that are no longer queued.
    std::deque<uint32_t> queue;
    uint32_t passes = 0;
    // While the latest pass has failed: when to try again.
    std::optional<int64_t> retry_ns;
  } write_back;
  // The inode and number of each page that is marked `journalled`.
  std::set<std::pair<uint32_t, uint32_t>> journalled_pages;

  // Inodes that lost their last name or never had one, and those of them that may yet get one.
  std::vector<NodeId> orphans;
  std::unordered_set<uint32_t> linkable;
  // How many orphans were still held when they were last looked at.
  size_t held_orphans = 0;

  // Space that is free once the journal is durable up to `mark`.
  struct Release {
    Journal::Mark mark = 0;
    std::vector<uint32_t> blocks;
    std::optional<Layout::Blob> blob;
  };
  std::deque<Release> releases;
  Mutex releasing;
  Mutex reclaiming;

  // What mappings held when last measured, and all that has been filled since.
  uint64_t mapped_bytes_bound = 0;
  // When the harvests that stat() has asked for will have been paid off.
  int64_t stat_harvests_paid_ns = 0;

  int64_t next_upkeep_ns = 0;
  int64_t next_harvest_ns = 0;
  bool unmounted = false;
};

}  // namespace evfs::fs
