// Requests on open files and directories.

#include <dirent.h>

#include <vector>

#include "evfs/adapters/fuse/mount.h"
#include "evfs/client/data/file_io.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/names/attributes.h"
#include "evfs/client/names/listing.h"
#include "evfs/client/names/names.h"

namespace evfs::fuse {
namespace {

// The thread's room for one request's data, aligned for direct I/O.
Result<std::byte*> Scratch(size_t bytes) {
  static thread_local client::Pages pages;
  if (pages.get() == nullptr || pages.bytes() < bytes) {
    TRY_ASSIGN(pages, client::Pages::Allocate(RoundUp(bytes + 1, kMiB)));
  }
  return pages.get();
}

Result<File*> Usable(const fuse_file_info* info) {
  if (!FileOf(info).attachment().alive()) return Status(EIO);
  return &FileOf(info);
}

// The kernel cuts a call into requests wherever it likes, so one that is not aligned for direct I/O
// goes through the cache.
int FlagsFor(const fuse_file_info& info, size_t bytes, off_t offset) {
  if (info.writepage != 0) return 0;
  const bool direct =
      (bytes | offset) % client::kDirectAlignmentBytes == 0 && (info.flags & O_APPEND) == 0;
  return info.flags & (O_APPEND | O_SYNC | (direct ? O_DIRECT : 0));
}

void Open(fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    const auto find = (info->flags & O_ACCMODE) == O_RDONLY ? FindNode : FindNodeToChange;
    TRY_ASSIGN(const Node node, find(request, number));
    const Result<File*> opened =
        client::OpenUnchecked(*node.attachment, node.node, info->flags & O_ACCMODE);
    if (!opened.ok()) return Status(opened.code() == ENOENT ? ESTALE : opened.code());
    FileUse file(*opened);
    // One that has no name, and that nothing here was holding, may be on its way to being freed.
    TRY_ASSIGN(const Node held, FindNode(request, number));
    if (held.links == 0 && !MountOf(request).pins.Has(node.node)) return Status(ESTALE);
    ReplyOpened(request, *file.release(), info);
    return {};
  });
}

void Release(fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  ReleaseLocks(number, FileOf(info));
  FileOf(info).Release();
  fuse_reply_err(request, 0);
}

void Read(fuse_req_t request, fuse_ino_t, size_t bytes, off_t offset, fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(File * file, Usable(info));
    TRY_ASSIGN(std::byte * data, Scratch(bytes));
    size_t done = 0;
    // The kernel takes a short read for the end of the file, so a failure must not look like one.
    for (long got = 1; got != 0 && done < bytes; done += got) {
      const iovec rest = {data + done, bytes - done};
      const auto at = static_cast<off_t>(offset + done);
      TRY_ASSIGN(got,
                 client::Read(*file, {&rest, rest.iov_len}, at, FlagsFor(*info, rest.iov_len, at)));
    }
    fuse_reply_buf(request, reinterpret_cast<char*>(data), done);
    return {};
  });
}

void Write(fuse_req_t request, fuse_ino_t, const char* data, size_t bytes, off_t offset,
           fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(File * file, Usable(info));
    const int flags = FlagsFor(*info, bytes, offset);
    iovec piece = {const_cast<char*>(data), bytes};
    if ((flags & O_DIRECT) != 0) {
      TRY_ASSIGN(piece.iov_base, Scratch(bytes));
      std::memcpy(piece.iov_base, data, bytes);
    }
    TRY(DropSetIdFor(request, file->attachment(), file->node()));
    TRY_ASSIGN(const long written, client::Write(*file, {&piece, bytes}, offset, flags));
    fuse_reply_write(request, written);
    return {};
  });
}

void Sync(fuse_req_t request, fuse_ino_t, int data_only, fuse_file_info* info) {
  fuse_reply_err(request, client::Sync(FileOf(info), data_only != 0).code());
}

void Allocate(fuse_req_t request, fuse_ino_t, int mode, off_t offset, off_t bytes,
              fuse_file_info* info) {
  fuse_reply_err(request, client::Allocate(FileOf(info), mode, offset, bytes).code());
}

void Seek(fuse_req_t request, fuse_ino_t, off_t offset, int whence, fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const long found, client::Seek(FileOf(info), offset, whence));
    fuse_reply_lseek(request, found);
    return {};
  });
}

// The kernel makes one such request at a time for each open directory.
void List(fuse_req_t request, fuse_ino_t, size_t bytes, off_t position, fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(std::byte * records, Scratch(bytes));
    TRY(client::Seek(FileOf(info), position, SEEK_SET));
    TRY_ASSIGN(const long end, client::List(FileOf(info), {records, bytes}));
    std::vector<char> out(bytes);
    size_t used = 0;
    for (long at = 0; at < end;) {
      const auto* record = reinterpret_cast<const dirent64*>(records + at);
      struct stat about = {};
      about.st_ino = record->d_ino;
      about.st_mode = DTTOIF(record->d_type);
      const size_t needed = fuse_add_direntry(request, out.data() + used, bytes - used,
                                              record->d_name, &about, record->d_off);
      if (needed > bytes - used) break;
      used += needed;
      at += record->d_reclen;
    }
    fuse_reply_buf(request, out.data(), used);
    return {};
  });
}

}  // namespace

void ReplyOpened(fuse_req_t request, File& file, fuse_file_info* info,
                 const fuse_entry_param* entry) {
  info->fh = reinterpret_cast<uint64_t>(&file);
  info->direct_io = file.regular() && !MountOf(request).kernel_cache;
  info->keep_cache = MountOf(request).exclusive;
  const int failure =
      entry != nullptr ? fuse_reply_create(request, entry, info) : fuse_reply_open(request, info);
  if (failure != 0) file.Release();
}

void AddFileHandlers(fuse_lowlevel_ops& handlers) {
  handlers.open = handlers.opendir = Open;
  handlers.release = handlers.releasedir = Release;
  handlers.fsync = handlers.fsyncdir = Sync;
  handlers.read = Read;
  handlers.write = Write;
  handlers.fallocate = Allocate;
  handlers.lseek = Seek;
  handlers.readdir = List;
}

}  // namespace evfs::fuse
