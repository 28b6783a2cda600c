#pragma once

#include <string>
#include <string_view>

#include "evfs/base/log.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/names/tree.h"
#include "evfs/fs/space/layouts.h"

namespace evfs::fs {

// Turns the state in memory into records: a change at a time, or all as a snapshot. No record gives
// a file a size that its logged and written data do not reach. Owning poller only.
class Metadata final : public Journal::Source {
 public:
  Metadata(Tree& tree, Layouts& layouts, FileTable& files, DirtyPages& dirty, Journal& journal)
      : tree_(tree), layouts_(layouts), files_(files), dirty_(dirty), journal_(journal) {}

  // Makes a change that the caller has checked, in memory and in the journal.
  template <typename Body>
  void Change(const Body& body, std::string_view tail = {}) {
    EVFS_CHECK(tree_.Apply(body, tail).ok());
    journal_.Append(body, tail);
  }
  // The inode's attributes, with the size that may become durable.
  InodeRecord LoggedInode(uint32_t number) const;
  // Logs the file's attributes if they have changed. All its data below `size_bytes` must be in the
  // journal or have been written.
  void LogSize(File& file, uint64_t size_bytes);

  uint64_t SnapshotBytes() const override;
  void AppendSnapshot(std::string& records) override;
  void AppendJournalledPages(std::string& records) override { dirty_.AppendJournalled(records); }

 private:
  Tree& tree_;
  Layouts& layouts_;
  const FileTable& files_;
  const DirtyPages& dirty_;
  Journal& journal_;
};

}  // namespace evfs::fs
