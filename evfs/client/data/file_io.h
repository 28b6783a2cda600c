// An open file's data and offset. The caller has checked that the engine is alive.
#pragma once

#include <sys/uio.h>

#include <span>

#include "evfs/client/data/buffers.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {

// What O_DIRECT asks of offsets, lengths and addresses.
inline constexpr uint64_t kDirectAlignmentBytes = 512;
// Linux moves no more in one call.
inline constexpr size_t kMaxIoBytes = 0x7ffff000;
// In place of an offset: use the file's own, and advance it.
inline constexpr int64_t kOwnOffset = -1;
// Among a read's flags: RWF_NOWAIT.
inline constexpr int kOnlyCached = 1 << 30;

bool AlignedForDirect(Buffers buffers, uint64_t offset_bytes);

// `flags` are the file's, with any changes that this one call asks for.
Result<long> Read(File& file, Buffers buffers, int64_t offset_bytes, int flags);
// Unless the flags say otherwise it returns once the bytes are in the ring.
Result<long> Write(File& file, Buffers buffers, int64_t offset_bytes, int flags);
// The call flags that O_SYNC and O_DSYNC in `flags` stand for.
uint32_t SyncCallFlags(int flags);

Result<long> Seek(File& file, int64_t offset_bytes, int whence);
Result<uint64_t> SizeOf(File& file);
}  // namespace evfs::client
