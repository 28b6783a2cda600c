#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal_link.h"

namespace evfs::fs {

// The cached pages that differ from their places on the device. Each is dirty or being written, and
// a dirty one is listed by its file, unless write-back has taken it. Any may also have bytes in the
// journal, and then stays in the cache until it is in its place.
class DirtyPages {
 public:
  DirtyPages(shm::View view, PageCache& cache, JournalLink& journal)
      : view_(view), cache_(cache), journal_(journal) {}

  // Makes a clean page dirty.
  void Add(File& file, FrameId frame) {
    cache_.SetState(frame, PageCache::State::kDirty);
    file.dirty.pages_.push_back(cache_.page_number(frame));
    if ((file.inode.flags & shm::kInodeLocated) != 0)
      TakeOutOfExtent(file, cache_.page_number(frame));
  }
  // These bytes of a dirty page have changed.
  void NoteChanged(File& file, FrameId frame, uint32_t page, size_t within, size_t bytes) {
    PageCache::Page& state = cache_.page(frame);
    if (state.unlogged_end == 0) {
      state.unlogged_begin = within;
      if (file.dirty.unlogged_.size() < kMaxUnloggedPages) {
        file.dirty.unlogged_.push_back(page);
      } else {
        file.dirty.overflow_ = true;
      }
    }
    state.unlogged_begin = std::min<size_t>(state.unlogged_begin, within);
    state.unlogged_end = std::max<size_t>(state.unlogged_end, within + bytes);
  }
  // Drops the pages [first, end) from the cache, whatever their state. None may be in transfer.
  void Discard(File& file, uint32_t first, uint32_t end);
  // The same for all pages of an inode whose File is gone.
  void DiscardAll(uint32_t inode) { Drop(inode, 0, UINT32_MAX); }

  // Through the journal. Hold `flush`.

  bool FitsInJournal(const File& file) const;
  // Appends what the journal lacks of the file's pages, which must fit.
  void PutInJournal(File& file);
  // For a replay, which finds the page's bytes there.
  void NoteInJournal(uint32_t inode, uint32_t page) { journalled_.emplace(inode, page); }
  bool IsInJournal(uint32_t inode, uint32_t page) const {
    return journalled_.contains({inode, page});
  }
  // Whether so many are in the journal that write-back should hurry.
  bool crowds_journal() const { return journalled_.size() > journal_.max_journalled_pages() / 2; }
  // A record for the whole of each of those, for a checkpoint.
  void AppendJournalled(std::string& records) const;

  // To their places. Hold `flush`.

  // The file's dirty pages, if they are a few in a row and none is in the journal.
  std::optional<Range> OnlyRun(const File& file) const;
  // Gives all of them, in order. Each must then go to BeginWrite() or GiveBack().
  std::vector<uint32_t> TakeAll(File& file);
  void GiveBack(File& file, std::span<const uint32_t> pages);
  // `pages` are in a row. The frames keep their bytes until EndWrite().
  std::vector<FrameId> BeginWrite(File& file, std::span<const uint32_t> pages);
  void EndWrite(File& file, std::span<const FrameId> frames, bool written);
  // Gives whether the journal had bytes of the page, which a record must now revoke.
  bool NoteInPlace(uint32_t inode, uint32_t page) { return journalled_.erase({inode, page}) != 0; }

 private:
  // The most pages of a file that one fsync puts in the journal.
  static constexpr size_t kMaxUnloggedPages = 32;

  void Drop(uint32_t inode, uint32_t first, uint32_t end);
  void TakeOutOfExtent(const File& file, uint32_t page);

  const shm::View view_;
  PageCache& cache_;
  JournalLink& journal_;
  // By inode and page.
  std::set<std::pair<uint32_t, uint32_t>> journalled_;
};

}  // namespace evfs::fs
