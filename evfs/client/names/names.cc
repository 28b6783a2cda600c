#include "evfs/client/names/names.h"

#include <cstdio>

#include "evfs/client/names/attributes.h"

namespace evfs::client {
namespace {

// glibc defines O_LARGEFILE as 0, and its O_TMPFILE includes O_DIRECTORY.
constexpr int kLargeFile = 0100000;
constexpr int kUnnamed = O_TMPFILE & ~O_DIRECTORY;

Status MayAdd(const Attributes& directory, const Caller& caller) {
  if (directory.links == 0) return Status(ENOENT);
  return caller.Check(directory, W_OK | X_OK);
}

Status MayRemove(const PathEnd& path_end, const Caller& caller, bool as_directory) {
  TRY(caller.Check(path_end.parent, W_OK | X_OK));
  if ((path_end.parent.mode & S_ISVTX) != 0 && path_end.parent.uid != caller.uid() &&
      !caller.ActsAsOwner(path_end.target)) {
    return Status(EPERM);
  }
  if (S_ISDIR(path_end.target.mode) == as_directory) return {};
  return Status(as_directory ? ENOTDIR : EISDIR);
}

OutgoingCall MakeCall(const Attributes& directory, std::string_view name, const Caller& caller,
                      NewMode wanted) {
  if (S_ISLNK(wanted.bits)) wanted.umask = 0;
  const bool inherits = directory.passes_on_acl;
  uint32_t mode = inherits ? wanted.bits : wanted.bits & ~wanted.umask;
  if ((directory.mode & S_ISGID) != 0) {
    if (S_ISDIR(mode)) {
      mode |= S_ISGID;
    } else if ((mode & S_IXGRP) != 0 && !caller.MayKeepSetGid(directory.gid)) {
      mode &= ~S_ISGID;
    }
  }
  return {.node = directory.node,
          .call = {.kind = CallKind::kMake,
                   .mode = mode,
                   .length_bytes = inherits ? wanted.umask : 0,
                   .uid = caller.uid(),
                   .gid = caller.gid()},
          .name = name};
}

int KeptFlags(int flags) { return flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC); }

Status Create(File& file, const Attributes& directory, std::string_view name, const Caller& caller,
              int flags, NewMode mode) {
  TRY(name.empty() ? caller.Check(directory, W_OK | X_OK) : MayAdd(directory, caller));
  OutgoingCall outgoing =
      MakeCall(directory, name, caller, {S_IFREG | (mode.bits & ALLPERMS), mode.umask});
  outgoing.call.flags = shm::kCallOpen;
  outgoing.call.reference = file.reference();
  const Attributes subject = {
      .node = {},
      .mode = outgoing.call.mode,
      .uid = caller.uid(),
      .gid = (directory.mode & S_ISGID) != 0 ? directory.gid : caller.gid()};
  // After an exec, a file's set-id bits are taken from the view.
  const bool plain =
      !name.empty() && !directory.passes_on_acl && (subject.mode & (S_ISUID | S_ISGID)) == 0;
  const Result<shm::Reply> made =
      plain ? file.attachment().Change(outgoing, subject) : file.attachment().Call(outgoing);
  if (made.code() == EEXIST && (flags & O_EXCL) == 0) return Status(EAGAIN);
  if (!made.ok()) return made.status();
  FileTable::Complete(file, made->node, outgoing.call.mode, KeptFlags(flags), directory.node.inode);
  const bool never_linked = name.empty() && (flags & O_EXCL) != 0;
  file.description().client_state.store(File::kCreated | (never_linked ? File::kNeverLinked : 0),
                                        std::memory_order_relaxed);
  file.Report(IN_OPEN);
  return {};
}

Status OpenInto(File& file, const PathEnd& path_end, const Caller& caller, int flags,
                NewMode mode) {
  if (path_end.error != 0) return Create(file, path_end.parent, path_end.name, caller, flags, mode);
  if ((flags & kUnnamed) != 0) return Create(file, path_end.target, "", caller, flags, mode);
  if (!S_ISDIR(path_end.target.mode) &&
      path_end.attachment->reader().IsPredicted(path_end.target.node.inode)) {
    TRY(path_end.attachment->AwaitNames());
  }
  const bool named = path_end.last == PathEnd::kName;
  const Status held = path_end.attachment->files().Hold(file, path_end.target.node, !named);
  if (!held.ok()) return named && held.code() == ENOENT ? Status(EAGAIN) : held;
  FileTable::Complete(file, path_end.target.node, path_end.target.mode, KeptFlags(flags),
                      path_end.parent.node.inode);
  if (!file.path_only()) file.Report(IN_OPEN);
  if ((flags & O_TRUNC) == 0) return {};
  return Truncate(*path_end.attachment, path_end.target.node, caller, 0);
}

Result<File*> OpenFile(const PathEnd& path_end, const Caller& caller, int flags, NewMode mode) {
  TRY_ASSIGN(File * file, path_end.attachment->files().Reserve(*path_end.attachment));
  if (Status opened = OpenInto(*file, path_end, caller, flags, mode); !opened.ok()) {
    file->Release();
    return opened;
  }
  return file;
}

Status MayRename(const PathEnd& from, const PathEnd& to, const Caller& caller, bool exchange) {
  const bool replaces = to.error == 0;
  const bool from_directory = S_ISDIR(from.target.mode);
  const bool to_directory = replaces && S_ISDIR(to.target.mode);
  const bool moves = from.parent.node != to.parent.node;
  if (exchange && to.slash && !to_directory) return Status(ENOTDIR);
  if (!from_directory && (from.slash || (to.slash && !exchange))) return Status(ENOTDIR);
  if (moves && from_directory && IsWithin(*from.attachment, to.parent.node, from.target.node)) {
    return Status(EINVAL);
  }
  if (moves && to_directory && IsWithin(*from.attachment, from.parent.node, to.target.node)) {
    return Status(exchange ? EINVAL : ENOTEMPTY);
  }
  if (replaces && from.target.node == to.target.node) return {};
  TRY(MayRemove(from, caller, from_directory));
  TRY(replaces ? MayRemove(to, caller, exchange ? to_directory : from_directory)
               : MayAdd(to.parent, caller));
  if (moves && from_directory) TRY(caller.Check(from.target, W_OK));
  if (moves && exchange && to_directory) TRY(caller.Check(to.target, W_OK));
  return {};
}

}  // namespace

Result<int> CheckOpenFlags(int flags) {
  if ((flags & O_PATH) != 0) return flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  flags &= O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC |
           O_ASYNC | O_DIRECT | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_TMPFILE;
  if ((flags & O_CREAT) != 0 && (flags & O_DIRECTORY) != 0) return Status(EINVAL);
  if ((flags & kUnnamed) != 0 && ((flags & O_DIRECTORY) == 0 || (flags & O_ACCMODE) == O_RDONLY)) {
    return Status(EINVAL);
  }
  if ((flags & O_SYNC) != 0) flags |= O_DSYNC;
  return flags | kLargeFile;
}

Ending EndingForOpen(int flags) {
  if ((flags & O_CREAT) == 0) {
    return (flags & O_NOFOLLOW) != 0 ? Ending::kFollowIfSlash : Ending::kFollow;
  }
  return (flags & (O_EXCL | O_NOFOLLOW)) != 0 ? Ending::kStay : Ending::kFollowUnlessSlash;
}

Status MayOpen(const PathEnd& path_end, const Caller& caller, int flags) {
  TRY(path_end.Exists());
  const uint32_t mode = path_end.target.mode;
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return Status(EEXIST);
  if ((flags & O_CREAT) != 0 && S_ISDIR(mode)) return Status(EISDIR);
  if ((flags & O_DIRECTORY) != 0 && !S_ISDIR(mode)) return Status(ENOTDIR);
  if ((flags & (O_PATH | kUnnamed)) != 0) return {};
  if (S_ISLNK(mode)) return Status(ELOOP);
  const int access = flags & O_ACCMODE;
  const bool writes = access != O_RDONLY || (flags & O_TRUNC) != 0;
  if (S_ISDIR(mode) && writes) return Status(EISDIR);
  // As on a file system mounted with nodev.
  if (S_ISBLK(mode) || S_ISCHR(mode)) return Status(EACCES);
  if (writes && S_ISREG(mode) && path_end.attachment->read_only())
    return path_end.attachment->RefuseChange();
  TRY(caller.Check(path_end.target, (access != O_WRONLY ? R_OK : 0) | (writes ? W_OK : 0)));
  if ((flags & O_NOATIME) != 0 && !caller.ActsAsOwner(path_end.target)) return Status(EPERM);
  return (flags & O_DIRECT) != 0 && S_ISDIR(mode) ? Status(EINVAL) : Status();
}

Result<File*> Open(const PathEnd& path_end, const Caller& caller, int flags, NewMode mode) {
  const bool creates = (flags & O_CREAT) != 0;
  if (creates && path_end.last == PathEnd::kName && path_end.slash) return Status(EISDIR);
  if (!creates || path_end.error != ENOENT) {
    TRY(MayOpen(path_end, caller, flags));
    if ((flags & O_PATH) == 0 && !S_ISREG(path_end.target.mode) && !S_ISDIR(path_end.target.mode)) {
      return Status(ENXIO);
    }
  }
  return OpenFile(path_end, caller, flags, mode);
}

Result<File*> OpenUnchecked(Attachment& attachment, NodeId node, int flags) {
  PathEnd path_end = {.attachment = &attachment};
  TRY(attachment.ReadAttributes(node, path_end.target));
  return OpenFile(path_end, Caller::Current(), flags, {});
}

Status Vacant(const PathEnd& path_end, bool for_directory) {
  if (path_end.error == 0) return Status(EEXIST);
  if (path_end.error != ENOENT || (path_end.slash && !for_directory)) return Status(path_end.error);
  return {};
}

Result<NodeId> Make(const PathEnd& path_end, const Caller& caller, NewMode wanted, uint32_t device,
                    std::string_view target) {
  const uint32_t mode = wanted.bits;
  TRY(Vacant(path_end, S_ISDIR(mode)));
  TRY(MayAdd(path_end.parent, caller));
  const bool is_device = S_ISBLK(mode) || S_ISCHR(mode);
  const bool whiteout = S_ISCHR(mode) && device == 0;
  if (is_device && !whiteout && !caller.Can(CAP_MKNOD)) return Status(EPERM);
  OutgoingCall outgoing = MakeCall(path_end.parent, path_end.name, caller, wanted);
  outgoing.call.device = is_device ? device : 0;
  outgoing.other_name = target;
  TRY_ASSIGN(const shm::Reply made, path_end.attachment->Call(outgoing));
  return made.node;
}

Status CheckOneVolume(const Attachment& first, const Attachment& second) {
  if (&first == &second) return {};
  return Status(first.alive() && second.alive() ? EXDEV : EIO);
}

Status Link(const PathEnd& from, const PathEnd& to, const Caller& caller) {
  TRY(Vacant(to, /*for_directory=*/false));
  TRY(CheckOneVolume(*from.attachment, *to.attachment));
  TRY(MayAdd(to.parent, caller));
  if (S_ISDIR(from.target.mode)) return Status(EPERM);
  return to.attachment
      ->Call({.node = to.parent.node,
              .call = {.kind = CallKind::kLink, .other = from.target.node},
              .name = to.name})
      .status();
}

Status Unlink(const PathEnd& path_end, const Caller& caller) {
  if (path_end.last != PathEnd::kName) return Status(EISDIR);
  TRY(path_end.Exists());
  if (path_end.slash) return Status(EISDIR);
  TRY(MayRemove(path_end, caller, /*as_directory=*/false));
  return path_end.attachment
      ->Change({.node = path_end.parent.node,
                .call = {.kind = CallKind::kUnlink},
                .name = path_end.name},
               path_end.target)
      .status();
}

Status RemoveDirectory(const PathEnd& path_end, const Caller& caller) {
  if (path_end.last == PathEnd::kDot) return Status(EINVAL);
  if (path_end.last == PathEnd::kDotDot) return Status(ENOTEMPTY);
  if (path_end.last == PathEnd::kStart) return Status(EBUSY);
  if (path_end.error != 0) return Status(path_end.error);
  TRY(MayRemove(path_end, caller, /*as_directory=*/true));
  return path_end.attachment
      ->Call({.node = path_end.parent.node,
              .call = {.kind = CallKind::kRemoveDirectory},
              .name = path_end.name})
      .status();
}

Status Rename(const PathEnd& from, const PathEnd& to, const Caller& caller, uint32_t flags) {
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  const bool no_replace = (flags & RENAME_NOREPLACE) != 0;
  TRY(CheckOneVolume(*from.attachment, *to.attachment));
  if (from.last != PathEnd::kName) return Status(EBUSY);
  if (to.last != PathEnd::kName) return Status(no_replace ? EEXIST : EBUSY);
  if (from.error != 0) return Status(from.error);
  if (to.error != 0 && (to.error != ENOENT || exchange)) return Status(to.error);
  if (to.error == 0 && no_replace) return Status(EEXIST);
  TRY(MayRename(from, to, caller, exchange));
  if ((flags & RENAME_WHITEOUT) != 0) return Status(EINVAL);
  const OutgoingCall outgoing = {
      .node = from.parent.node,
      .call = {.kind = CallKind::kRename, .mode = flags, .other = to.parent.node},
      .name = from.name,
      .other_name = to.name};
  // A file that replaces another must first have its data in the journal.
  if (to.error == 0) return from.attachment->Call(outgoing).status();
  return from.attachment->Change(outgoing, from.target).status();
}

}  // namespace evfs::client
