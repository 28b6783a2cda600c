// O_DIRECT: between the device and the caller's buffer, coherent with the cache. What is not
// aligned to pages, or meets a page that the cache has changed, goes through the cache instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "evfs/fs/shard.h"

namespace evfs::fs {

// As Read().
Task<Result<uint64_t>> ReadDirect(Shard& shard, File& file, uint64_t offset_bytes,
                                  std::span<std::byte> buffer);

// Of any length. Success means that the device has the bytes, though not durably.
Task<Status> WriteDirect(Shard& shard, File& file, Write& write);

}  // namespace evfs::fs
