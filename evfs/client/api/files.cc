// The calls of evfs.h on an open file.

#include "evfs/client/api/handles.h"
#include "evfs/client/data/file_io.h"
#include "evfs/client/data/locks.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/names/attributes.h"

namespace evfs::api {
namespace {

// Repeats a read or a write that stops short, so as to learn why it did.
template <typename Move>
Result<size_t> MoveAll(Move move, client::File& file, const void* buffer, size_t bytes,
                       uint64_t offset) {
  if (offset > INT64_MAX || bytes > INT64_MAX - offset) return Status(EINVAL);
  size_t done = 0;
  long moved = 0;
  do {
    const iovec rest = {static_cast<char*>(const_cast<void*>(buffer)) + done,
                        std::min(bytes - done, client::kMaxIoBytes)};
    TRY_ASSIGN(moved, move(file, {&rest, rest.iov_len}, offset + done, file.flags()));
    done += moved;
  } while (moved != 0 && done < bytes);
  return done;
}

template <typename Change>
int WithAttributes(const evfs_file& handle, Change change) {
  return Answer(handle.volume, [&]() -> Status {
    client::Attributes attributes;
    TRY(handle.volume.attachment().ReadCurrentAttributes(handle.file->node(), attributes));
    return change(handle.volume.attachment(), attributes, handle.volume.caller);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void evfs_close(evfs_file* file) { Delete(file); }

int64_t evfs_pread(evfs_file* file, void* buffer, size_t bytes, uint64_t offset) {
  return Answer(file->volume,
                [&] { return MoveAll(client::Read, *file->file, buffer, bytes, offset); });
}

int64_t evfs_pwrite(evfs_file* file, const void* buffer, size_t bytes, uint64_t offset) {
  if ((file->file->flags() & O_APPEND) != 0) offset = 0;
  return Answer(file->volume,
                [&] { return MoveAll(client::Write, *file->file, buffer, bytes, offset); });
}

int evfs_fsync(evfs_file* file) {
  return Answer(file->volume, [&] { return client::Sync(*file->file, /*data_only=*/false); });
}

int evfs_fdatasync(evfs_file* file) {
  return Answer(file->volume, [&] { return client::Sync(*file->file, /*data_only=*/true); });
}

int evfs_sync_file_range(evfs_file* file, uint64_t offset, uint64_t bytes, unsigned flags) {
  return Answer(file->volume, [&] { return client::SyncRange(*file->file, offset, bytes, flags); });
}

int evfs_ftruncate(evfs_file* file, uint64_t bytes) {
  return Answer(file->volume, [&] {
    if (!file->file->writable() || bytes > INT64_MAX) return Status(EINVAL);
    return client::Truncate(file->volume.attachment(), file->file->node(), file->volume.caller,
                            bytes);
  });
}

int evfs_fallocate(evfs_file* file, int mode, uint64_t offset, uint64_t bytes) {
  return Answer(file->volume, [&] { return client::Allocate(*file->file, mode, offset, bytes); });
}

int evfs_fadvise(evfs_file* file, uint64_t offset, uint64_t bytes, int advice) {
  return Answer(file->volume, [&] { return client::Advise(*file->file, offset, bytes, advice); });
}

int evfs_fstat(evfs_file* file, struct stat* about) {
  return WithAttributes(*file, [&](const auto& attachment, const auto& node, const auto&) {
    client::FillStat(attachment, node, *about);
    return Status();
  });
}

int evfs_fchmod(evfs_file* file, unsigned mode) {
  return WithAttributes(*file, [&](auto& attachment, const auto& node, const auto& caller) {
    Status changed = client::ChangeMode(attachment, node, caller, mode);
    if (changed.ok()) file->file->NoteMode((node.mode & S_IFMT) | (mode & ALLPERMS));
    return changed;
  });
}

int evfs_fchown(evfs_file* file, unsigned uid, unsigned gid) {
  return WithAttributes(*file, [&](auto& attachment, const auto& node, const auto& caller) {
    return client::ChangeOwner(attachment, node, caller, uid, gid);
  });
}

int evfs_futimens(evfs_file* file, const timespec* times) {
  return WithAttributes(*file, [&](auto& attachment, const auto& node, const auto& caller) {
    return client::ChangeTimes(attachment, node, caller, times);
  });
}

int evfs_lock(evfs_file* file, int type, uint64_t offset, uint64_t bytes, int64_t timeout_ns) {
  if (type != static_cast<short>(type) || bytes > INT64_MAX || timeout_ns < 0) return -EINVAL;
  const struct flock range = {.l_type = static_cast<short>(type),
                              .l_whence = SEEK_SET,
                              .l_start = static_cast<off_t>(offset),
                              .l_len = static_cast<off_t>(bytes)};
  // A century, so that no deadline overflows.
  constexpr int64_t kLongestNs = INT64_MAX / 3;
  return Answer(file->volume, [&] {
    return client::Lock(*file->file, client::LockKind::kOpenFile, range,
                        std::min(timeout_ns, kLongestNs));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace evfs::api
