#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "evfs/base/log.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/log/snapshot.h"
#include "evfs/fs/names/tree.h"
#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/layouts.h"

namespace evfs::fs {

// Turns the state in memory into records: a change at a time, or all as a snapshot. No record gives
// a file a size that its logged and written data do not reach. First poller only.
class Metadata final : public Journal::Source {
 public:
  Metadata(Tree& tree, const Layouts::Totals& files, const ShardServices& shards, Journal& journal)
      : tree_(tree), files_(files), shards_(shards), journal_(journal) {}

  // Takes the sizes that a replay has left as the logged ones.
  void Start();

  // Makes a change that the caller has checked, in memory and in the journal.
  template <typename Body>
  void Change(const Body& body, std::string_view tail = {}) {
    if (snapshot_) [[unlikely]]
      snapshot_->Before(body, tail);
    EVFS_CHECK(tree_.Apply(body, tail).ok());
    journal_.Append(body, tail);
  }
  void Free(uint32_t number);

  // Logs the inode's attributes as they are, but with the size that was logged last.
  void LogAttributes(uint32_t number) { journal_.Append(LoggedInode(number)); }
  // The same with a new size. All data below that must be in the journal or have been written.
  void LogSize(uint32_t number, uint64_t size_bytes);

  uint64_t SnapshotBytes() const override;
  Task<std::string> CollectJournalled() override;
  void BeginSnapshot() override;
  Task<bool> ContinueSnapshot(std::string& records) override;
  void NoteJournalFailure(const Status& failure) override;

 private:
  InodeRecord LoggedInode(uint32_t number) const;
  void SetLoggedSize(uint32_t number, uint64_t size_bytes);

  Tree& tree_;
  const Layouts::Totals& files_;
  const ShardServices& shards_;
  Journal& journal_;
  // Of regular files, by inode. Those past its end are 0.
  std::deque<uint64_t> logged_sizes_;
  std::optional<Snapshot> snapshot_;
};

}  // namespace evfs::fs
