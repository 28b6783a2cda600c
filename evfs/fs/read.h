// Reading a file through the cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "evfs/base/range_set.h"
#include "evfs/fs/volume.h"

namespace evfs::fs {

// Gives the byte count, which is short only at the end of the file.
Task<Result<uint64_t>> Read(Volume& volume, File& file, uint64_t offset_bytes,
                            std::span<std::byte> buffer);

// Takes bytes of one page, which stay good until it returns.
using PageSink = std::function<void(uint64_t offset_bytes, std::span<const std::byte>)>;

// Hands the part of `range` that the file has to `sink`, in order, and gives where it stopped. It
// does not see stores through a mapping.
Task<Result<uint64_t>> ReadPages(Volume& volume, File& file, Range range, const PageSink& sink);

// Starts bringing the pages [first, end) into the cache, as far as that is possible without
// waiting. Holes are there at once. Gives how many pages it asked the device for.
uint32_t StartFills(Volume& volume, File& file, uint64_t first, uint64_t end, TaskGroup& group);

// One step towards having a valid page in the cache; look again afterwards. Hold the chain.
Task<Status> FetchPage(Volume& volume, File& file, uint32_t page);

// posix_fadvise().
Status Advise(Volume& volume, File& file, Range range, int advice);

// Ends once the events that are in the file's chain are done.
Task<> Settle(File& file);

}  // namespace evfs::fs
