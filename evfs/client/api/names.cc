// The calls of evfs.h that take a path.

#include "evfs/client/names/names.h"

#include <dirent.h>

#include <cstdio>

#include "evfs/client/api/handles.h"
#include "evfs/client/data/file_io.h"
#include "evfs/client/names/attributes.h"
#include "evfs/client/names/listing.h"

struct evfs_dir {
  evfs_file opened;
  evfs_dirent entry = {};
  // The records from `next` to `end` have not been given yet.
  size_t next = 0;
  size_t end = 0;
  alignas(dirent64) std::array<std::byte, 16 * evfs::kKiB> records = {};
};

namespace evfs::api {
namespace {

using client::Ending;

// Where a path leads, with the memory that the place points into.
struct Found : client::PathEnd {
  Status Find(const evfs_volume& volume, const char* path, Ending ending) {
    const size_t length = strnlen(path, PATH_MAX);
    if (length == 0) return Status(ENOENT);
    if (length == PATH_MAX) return Status(ENAMETOOLONG);
    cursor.Restart({path, length});
    TRY_ASSIGN(const client::Walked walked,
               client::Walk(volume.attachment(), shm::kRoot, volume.caller, cursor, ending, *this));
    return Status(walked == client::Walked::kArrived ? 0 : EXDEV);
  }
  Status FindExisting(const evfs_volume& volume, const char* path, Ending ending) {
    TRY(Find(volume, path, ending));
    return Exists();
  }

  client::PathCursor cursor;
};

// Runs `change` on the place of the path's last name.
template <typename Change>
int AtName(const evfs_volume& volume, const char* path, Change change) {
  return Answer(volume, [&]() -> Status {
    Found found;
    TRY(found.Find(volume, path, Ending::kStay));
    return change(found, volume.caller).status();
  });
}

Status Stat(const evfs_volume& volume, const char* path, Ending ending, struct stat& about) {
  while (true) {
    Found found;
    TRY(found.FindExisting(volume, path, ending));
    Status read = volume.attachment().ReadCurrentAttributes(found.target.node, found.target);
    // The name may have been given to another file meanwhile.
    if (read.code() == ENOENT) continue;
    if (read.ok()) client::FillStat(volume.attachment(), found.target, about);
    return read;
  }
}

Status Open(evfs_file& handle, const char* path, int flags, unsigned mode) {
  constexpr int kKnown = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_DIRECT | O_SYNC |
                         O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  if ((flags & ~kKnown) != 0 || (flags & O_ACCMODE) == O_ACCMODE) return Status(EINVAL);
  TRY_ASSIGN(flags, client::CheckOpenFlags(flags));
  while (true) {
    Found found;
    TRY(found.Find(handle.volume, path, client::EndingForOpen(flags)));
    const Result<client::File*> file = client::Open(found, handle.volume.caller, flags, {mode});
    if (file.ok()) handle.file = *file;
    if (file.code() != EAGAIN) return file.status();
  }
}

// Gives `made` to the caller if `outcome` is success, and frees it if not.
template <typename Handle>
Status Deliver(Status outcome, Handle* made, Handle** out) {
  if (outcome.ok()) {
    *out = made;
  } else {
    Delete(made);
  }
  return outcome;
}

Result<bool> Advance(evfs_dir& dir) {
  while (true) {
    if (dir.next == dir.end) {
      const Result<long> bytes = client::List(*dir.opened.file, dir.records);
      // A directory that has been removed is empty.
      if (bytes.code() == ENOENT || (bytes.ok() && *bytes == 0)) return false;
      TRY_ASSIGN(dir.end, bytes);
      dir.next = 0;
    }
    const auto* record = reinterpret_cast<const dirent64*>(&dir.records[dir.next]);
    dir.next += record->d_reclen;
    if (const std::string_view name = record->d_name; name == "." || name == "..") continue;
    dir.entry = {record->d_name, record->d_ino, static_cast<unsigned>(DTTOIF(record->d_type))};
    return true;
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int evfs_stat(evfs_volume* volume, const char* path, struct stat* about) {
  return Answer(*volume, [&] { return Stat(*volume, path, Ending::kFollow, *about); });
}

int evfs_lstat(evfs_volume* volume, const char* path, struct stat* about) {
  return Answer(*volume, [&] { return Stat(*volume, path, Ending::kFollowIfSlash, *about); });
}

int evfs_mkdir(evfs_volume* volume, const char* path, unsigned mode) {
  return AtName(*volume, path, [&](const Found& found, const client::Caller& caller) {
    return client::Make(found, caller, {S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX))});
  });
}

int evfs_rmdir(evfs_volume* volume, const char* path) {
  return AtName(*volume, path, client::RemoveDirectory);
}

int evfs_unlink(evfs_volume* volume, const char* path) {
  return AtName(*volume, path, client::Unlink);
}

int evfs_rename(evfs_volume* volume, const char* from, const char* to, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return -EINVAL;
  return AtName(*volume, from, [&](const Found& source, const client::Caller& caller) -> Status {
    Found target;
    TRY(target.Find(*volume, to, Ending::kStay));
    return client::Rename(source, target, caller, flags);
  });
}

int evfs_link(evfs_volume* volume, const char* from, const char* to) {
  return Answer(*volume, [&]() -> Status {
    Found source;
    Found target;
    TRY(source.FindExisting(*volume, from, Ending::kFollowIfSlash));
    TRY(target.Find(*volume, to, Ending::kStay));
    return client::Link(source, target, volume->caller);
  });
}

int evfs_symlink(evfs_volume* volume, const char* target, const char* path) {
  const std::string_view text(target, strnlen(target, PATH_MAX));
  if (text.empty()) return -ENOENT;
  if (text.size() == PATH_MAX) return -ENAMETOOLONG;
  return AtName(*volume, path, [&](const Found& found, const client::Caller& caller) {
    return client::Make(found, caller, {S_IFLNK | ACCESSPERMS}, 0, text);
  });
}

int evfs_readlink(evfs_volume* volume, const char* path, char* target, size_t target_bytes) {
  return static_cast<int>(Answer(*volume, [&]() -> Result<size_t> {
    Found found;
    TRY(found.FindExisting(*volume, path, Ending::kFollowIfSlash));
    if (!S_ISLNK(found.target.mode)) return Status(EINVAL);
    std::array<char, shm::kMaxSymlinkBytes> text;
    size_t length = 0;
    TRY(volume->attachment().OwnText(found.target.node, text, length));
    if (length >= target_bytes) return Status(ERANGE);
    *std::copy_n(text.data(), length, target) = '\0';
    return length;
  }));
}

int evfs_open(evfs_volume* volume, const char* path, int flags, unsigned mode, evfs_file** file) {
  return Answer(*volume, [&]() -> Status {
    TRY_ASSIGN(evfs_file * made, New<evfs_file>(*volume));
    return Deliver(Open(*made, path, flags, mode), made, file);
  });
}

int evfs_opendir(evfs_volume* volume, const char* path, evfs_dir** dir) {
  return Answer(*volume, [&]() -> Status {
    TRY_ASSIGN(evfs_dir * made, New<evfs_dir>(*volume));
    return Deliver(Open(made->opened, path, O_RDONLY | O_DIRECTORY, 0), made, dir);
  });
}

int evfs_readdir(evfs_dir* dir, const evfs_dirent** entry) {
  const auto found = static_cast<int>(Answer(dir->opened.volume, [&] { return Advance(*dir); }));
  if (found == 1) *entry = &dir->entry;
  return found;
}

void evfs_closedir(evfs_dir* dir) { Delete(dir); }

}  // extern "C"
#pragma GCC visibility pop
}  // namespace evfs::api
