// Writing to a file through the cache. Success means cached, with space set aside; not durable.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "evfs/fs/volume.h"

namespace evfs::fs {

// At most shm::kMaxWriteBytes, done whole or not at all. With no bytes, it only extends the file.
struct Write {
  // Stands for the end of the file, and is replaced by it when the write is done.
  static constexpr uint64_t kAppend = UINT64_MAX;

  uint64_t offset_bytes = 0;
  std::span<const std::byte> bytes;
  // Or kKeepTimes.
  int64_t time_ns = 0;
  Space::Claim claim = Space::Claim::kNew;
  // The bytes come from the file's mapping, so they are not passed on to it.
  bool from_mapping = false;
};

// Does the write if the file's chain is empty and nothing has to be waited for.
[[nodiscard]] bool TryWrite(Volume& volume, File& file, Write& write);

// Joins the chain. If the writer is not waiting, hold an EventChain::PendingChange meanwhile.
Task<Status> WriteChained(Volume& volume, File& file, Write& write);

// Appends any number of bytes in one turn of the chain. Gives where those that it wrote now lie,
// and fails only if that is none.
Task<Result<Range>> Append(Volume& volume, File& file, std::span<const std::byte> bytes,
                           int64_t time_ns);

// For a caller that holds the chain.
Task<Status> WriteInTurn(Volume& volume, File& file, Write& write);

// Shows programs that the file has been written to, and is at least this long.
void NoteModified(Volume& volume, File& file, uint64_t end_bytes, int64_t time_ns);

}  // namespace evfs::fs
