// Making a file's changes durable: through the journal if they are small, or else by write-back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "evfs/fs/volume.h"

namespace evfs::fs {

// The most pages of a file that one fsync puts in the journal.
inline constexpr size_t kMaxUnloggedPages = 32;

// These bytes of a dirty page have changed.
inline void NoteUnlogged(File& file, PageCache::Page& state, uint32_t page, size_t within,
                         size_t bytes) {
  if (state.unlogged_end == 0) {
    state.unlogged_begin = within;
    if (file.unlogged_pages.size() < kMaxUnloggedPages) {
      file.unlogged_pages.push_back(page);
    } else {
      file.unlogged_overflow = true;
    }
  }
  state.unlogged_begin = std::min<size_t>(state.unlogged_begin, within);
  state.unlogged_end = std::max<size_t>(state.unlogged_end, within + bytes);
}

// Logs the file's attributes if they have changed. All its data below `size_bytes` must be in the
// journal or have been written.
void LogSize(Volume& volume, File& file, uint64_t size_bytes);

enum class SyncScope : uint8_t { kData, kDataAndTimes };

// Once this succeeds, the next commit makes durable all that had been written to the file. A record
// that must not outrun that data needs Journal::NoteDataExposed() as well.
Task<Status> Persist(Volume& volume, File& file, SyncScope scope);

// fsync() and fdatasync(). They report a latched failure, once.
Task<Status> SyncFile(Volume& volume, File& file, SyncScope scope);

// sync_file_range(), for the whole file. As on Linux, it makes nothing durable.
Task<Status> SyncRange(Volume& volume, File& file, uint32_t flags);

// Writes every dirty page to its place.
Task<Status> WriteAllBack(Volume& volume);

// Makes everything durable.
Task<Status> FlushVolume(Volume& volume);

// syncfs(): the same, and it reports a latched failure, once.
Task<Status> SyncVolume(Volume& volume);

}  // namespace evfs::fs
