// Changing and finding which parts of a file hold data.
#pragma once

#include <cstdint>

#include "evfs/base/range_set.h"
#include "evfs/fs/shard.h"

namespace evfs::fs {

Task<Status> Truncate(Shard& shard, File& file, uint64_t size_bytes, int64_t time_ns);

// fallocate(), with FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE and FALLOC_FL_ZERO_RANGE.
Task<Status> Allocate(Shard& shard, File& file, uint32_t mode, Range range, int64_t time_ns);

// lseek() with SEEK_DATA or SEEK_HOLE.
Task<Result<uint64_t>> Seek(Shard& shard, File& file, uint64_t offset_bytes, int whence);

}  // namespace evfs::fs
