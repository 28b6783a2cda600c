#include "evfs/client/data/storage.h"

#include <linux/falloc.h>

#include <algorithm>

#include "evfs/client/names/attributes.h"

namespace evfs::client {
namespace {

Status CallOnRange(File& file, CallKind kind, uint64_t offset_bytes, uint64_t length_bytes,
                   uint32_t mode) {
  // A directory has no pages to act on.
  if (!file.regular()) return {};
  const shm::Call call = {.kind = kind, .mode = mode, .length_bytes = length_bytes};
  return file.attachment().Call(file.MakeCall(call, offset_bytes)).status();
}

// A hint, which may be wrong either way.
bool SeemsCached(const File& file, uint64_t offset_bytes, uint64_t length_bytes) {
  // Looking at more than this costs as much as asking the engine.
  if (length_bytes == 0 || length_bytes > kMiB) return false;
  const shm::View& view = file.attachment().reader().view();
  const uint32_t inode = file.node().inode;
  const uint64_t end_bytes =
      std::min<uint64_t>(offset_bytes + length_bytes, view.inode(inode).size_bytes);
  for (uint64_t page = offset_bytes / kPageBytes; page * kPageBytes < end_bytes; ++page) {
    if (view.FindFrame(view.page_index(view.sharding().OwnerOf(inode)), inode, page) == 0)
      return false;
  }
  return true;
}

}  // namespace

Status Sync(File& file, bool data_only) {
  const shm::Call sync = {.kind = CallKind::kSync, .flags = data_only ? shm::kCallDataOnly : 0};
  return file.attachment().Call(file.MakeCall(sync)).status();
}

Status SyncVolume(Attachment& attachment) {
  return attachment.Call({.node = shm::kRoot, .call = {.kind = CallKind::kSyncVolume}}).status();
}

Status SyncRange(File& file, int64_t offset_bytes, int64_t length_bytes, uint32_t flags) {
  constexpr uint32_t kKnown =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if ((flags & ~kKnown) != 0 || offset_bytes < 0 || length_bytes < 0 ||
      length_bytes > INT64_MAX - offset_bytes) {
    return Status(EINVAL);
  }
  return CallOnRange(file, CallKind::kSyncRange, offset_bytes, length_bytes, flags);
}

Status Advise(File& file, int64_t offset_bytes, int64_t length_bytes, uint32_t advice) {
  if (length_bytes < 0 || advice > POSIX_FADV_NOREUSE) return Status(EINVAL);
  offset_bytes = std::max(offset_bytes, 0L);
  if (advice == POSIX_FADV_WILLNEED && SeemsCached(file, offset_bytes, length_bytes)) return {};
  return CallOnRange(file, CallKind::kAdvise, offset_bytes, length_bytes, advice);
}

Status Allocate(File& file, uint32_t mode, int64_t offset_bytes, int64_t length_bytes) {
  if (offset_bytes < 0 || length_bytes <= 0) return Status(EINVAL);
  const uint32_t action = mode & ~FALLOC_FL_KEEP_SIZE;
  if (action != 0 && action != FALLOC_FL_ZERO_RANGE &&
      mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
    return Status(EOPNOTSUPP);
  }
  if (!file.writable()) return Status(EBADF);
  const auto length = static_cast<uint64_t>(length_bytes);
  if (offset_bytes + length > shm::kMaxFileBytes) return Status(EFBIG);
  TRY(DropSetId(file.attachment(), file.node(), Caller::Current()));
  const shm::Call call = {.kind = CallKind::kAllocate, .mode = mode, .length_bytes = length};
  TRY(file.attachment().Call(file.MakeCall(call, offset_bytes)));
  file.Report(IN_MODIFY);
  return {};
}

}  // namespace evfs::client
