#include "evfs/fs/data/dirty_pages.h"

#include "evfs/base/log.h"
#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

// Past this, writing the bytes twice costs more than the flush that it saves.
constexpr size_t kMaxLoggedBytes = 64 * kKiB;

}  // namespace

void DirtyPages::Drop(uint32_t inode, uint32_t first, uint32_t end) {
  journalled_.erase(journalled_.lower_bound({inode, first}), journalled_.lower_bound({inode, end}));
  std::vector<FrameId> frames = cache_.FramesOf(inode, first, end);
  Slice::Count(frames.size());
  cache_.DropAll(std::move(frames));
  cache_.room().WakeAll();
}

void DirtyPages::TakeOutOfExtent(const File& file, uint32_t page) {
  shm::Extent& extent = view_.extent(file.number, page / kClusterPages);
  if (!extent.Describes(file.number, file.inode.cuts, page / kClusterPages)) return;
  shm::Cell<uint64_t>& word = extent.pages[page % kClusterPages / 64];
  word = word & ~(uint64_t{1} << page % 64);
}

void DirtyPages::Discard(File& file, uint32_t first, uint32_t end) {
  Drop(file.number, first, end);
  const auto is_cut = [first, end](uint32_t page) { return page >= first && page < end; };
  std::erase_if(file.dirty.pages_, is_cut);
  std::erase_if(file.dirty.unlogged_, is_cut);
}

bool DirtyPages::FitsInJournal(const File& file) const {
  if (file.dirty.overflow_) return false;
  size_t bytes = 0;
  size_t pages = journalled_.size();
  for (const uint32_t page : file.dirty.unlogged_) {
    const PageCache::Page& state = cache_.page(cache_.Find(file.number, page));
    bytes += state.unlogged_end - state.unlogged_begin;
    pages += !journalled_.contains({file.number, page});
  }
  return bytes <= kMaxLoggedBytes && pages <= journal_.max_journalled_pages();
}

void DirtyPages::PutInJournal(File& file) {
  for (const uint32_t page : file.dirty.unlogged_) {
    const FrameId frame = cache_.Find(file.number, page);
    PageCache::Page& state = cache_.page(frame);
    EVFS_CHECK(state.state == State::kDirty && state.unlogged_end != 0);
    const std::string_view whole(reinterpret_cast<const char*>(cache_.bytes(frame)),
                                 std::exchange(state.unlogged_end, 0));
    journal_.Append(DataRecord{file.number, page, state.unlogged_begin},
                    whole.substr(state.unlogged_begin));
    NoteInJournal(file.number, page);
  }
  file.dirty.unlogged_.clear();
}

void DirtyPages::AppendJournalled(std::string& records) const {
  for (const auto& [inode, page] : journalled_) {
    const auto* bytes = reinterpret_cast<const char*>(cache_.bytes(cache_.Find(inode, page)));
    AppendRecord(records, DataRecord{inode, page, 0}, {bytes, kPageBytes});
  }
}

std::optional<Range> DirtyPages::OnlyRun(const File& file) const {
  const std::vector<uint32_t>& pages = file.dirty.pages_;
  if (pages.empty() || pages.size() > kMaxUnloggedPages) return std::nullopt;
  for (uint32_t index = 0; index < pages.size(); ++index) {
    const uint32_t page = pages[index];
    if (page != pages[0] + index || journalled_.contains({file.number, page})) return std::nullopt;
  }
  return Range{pages[0], pages[0] + pages.size()};
}

std::vector<uint32_t> DirtyPages::TakeAll(File& file) {
  std::vector<uint32_t> pages = std::exchange(file.dirty.pages_, {});
  std::ranges::sort(pages);
  file.dirty.unlogged_.clear();
  file.dirty.overflow_ = false;
  return pages;
}

void DirtyPages::GiveBack(File& file, std::span<const uint32_t> pages) {
  file.dirty.pages_.insert(file.dirty.pages_.end(), pages.begin(), pages.end());
  file.dirty.overflow_ = true;
}

std::vector<FrameId> DirtyPages::BeginWrite(File& file, std::span<const uint32_t> pages) {
  std::vector<FrameId> frames;
  frames.reserve(pages.size());
  for (const uint32_t page : pages) {
    const FrameId frame = frames.emplace_back(cache_.Find(file.number, page));
    EVFS_CHECK(cache_.state(frame) == State::kDirty);
    cache_.SetState(frame, State::kWriting);
    cache_.page(frame).unlogged_end = 0;
  }
  // They may have been written to since they were taken.
  std::erase_if(file.dirty.unlogged_,
                [pages](uint32_t page) { return page >= pages.front() && page <= pages.back(); });
  return frames;
}

void DirtyPages::EndWrite(File& file, std::span<const FrameId> frames, bool written) {
  for (const FrameId frame : frames) {
    if (cache_.state(frame) == State::kSuperseded) {
      cache_.Drop(frame);
    } else if (written) {
      cache_.SetState(frame, State::kClean);
    } else {
      Add(file, frame);
    }
  }
  cache_.room().WakeAll();
}

}  // namespace evfs::fs
