// Making, linking, renaming and removing names.

#include <cstdio>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

Outcome Make(Path& path, uint32_t mode, uint32_t device = 0, std::string_view target = {}) {
  PathEnd path_end;
  TRY(path.Find(Ending::kStay, path_end));
  const uint32_t umask = Process::current()->umask;
  return Done(client::Make(path_end, Caller::Current(), {mode, umask}, device, target).status());
}

Outcome MakeDirectory(Path& path, uint32_t mode) {
  return Make(path, S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX)));
}

Outcome MakeNode(Path& path, uint16_t mode, uint32_t device) {
  if ((mode & S_IFMT) == 0) mode |= S_IFREG;
  if (S_ISDIR(mode)) return Status(EPERM);
  if (!S_ISREG(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode)) {
    return Status(EINVAL);
  }
  return Make(path, mode, device);
}

Outcome MakeSymlink(const char* target, Path& path) {
  if (!Readable(target)) return Status(EFAULT);
  const size_t length = strnlen(target, PATH_MAX);
  if (length == 0) return Status(ENOENT);
  if (length == PATH_MAX) return Status(ENAMETOOLONG);
  return Make(path, S_IFLNK | ACCESSPERMS, 0, {target, length});
}

// The errno of looking up a path that ends outside the mounts, or 0.
int KernelLookup(const Path& path, int flags) {
  struct stat info = {};
  const char* text = path.replacement() != nullptr ? path.replacement() : path.text();
  return TryKernel(SYS_newfstatat, path.dirfd(), text, &info, flags).code();
}

// The failure that following one of a call's two paths gave. If it alone ends outside, that is
// whatever the kernel finds wrong on the way, apart from a missing name.
Status Followed(const Path& path, const Status& found, const Status& other) {
  if (found.code() != kOutside) return found;
  const int error = other.code() == kOutside ? 0 : KernelLookup(path, AT_SYMLINK_NOFOLLOW);
  return Status(error == ENOENT ? 0 : error);
}

Outcome Link(Path& from_path, Path& to_path, int flags) {
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return Status(EINVAL);
  PathEnd from;
  PathEnd to;
  const int lookup =
      ((flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW) | (flags & AT_EMPTY_PATH);
  const Status first = from_path.FindExisting(lookup, from);
  const Status second = to_path.Find(Ending::kStay, to);
  if (first.code() == kOutside && second.code() == kOutside) return Outside();
  TRY(first.code() == kOutside ? Status(KernelLookup(from_path, lookup)) : first);
  TRY(Followed(to_path, second, first));
  if (second.ok()) TRY(client::Vacant(to, /*for_directory=*/false));
  if (!first.ok() || !second.ok()) return Status(EXDEV);
  if (const File* file = from_path.named_file();
      file != nullptr && (file->description().client_state & File::kNeverLinked) != 0) {
    return Status(ENOENT);
  }
  return Done(client::Link(from, to, Caller::Current()));
}

Outcome CopyOut(std::string_view text, std::span<char> out) {
  TRY(CheckOutput(out.data(), std::min(text.size(), out.size())));
  return static_cast<long>(text.copy(out.data(), out.size()));
}

// What /proc/self/fd shows of an open file.
Outcome ReadLinkTo(Attachment& attachment, shm::NodeId node, uint32_t home, std::span<char> out) {
  client::PathCursor cursor("");
  const Status named = PrependAbsolutePath(attachment, node, home, cursor);
  if (named.code() != ENOENT) return named.ok() ? CopyOut(cursor.rest(), out) : named;
  Text<32> gone;
  gone << "/#" << node.inode << " (deleted)";
  cursor.set_rest(gone.view());
  TRY(cursor.Prepend(setup->mounts()[setup->IndexOf(attachment)].path.view()));
  return CopyOut(cursor.rest(), out);
}

Outcome ReadLink(Path& path, char* buffer, int bytes) {
  if (bytes <= 0) return Status(EINVAL);
  const std::span out(buffer, bytes);
  PathEnd path_end;
  const Status found = path.FindExisting(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, path_end);
  if (found.code() == kOutside && !path.empty()) {
    if (const File* const file = path.named_file()) {
      return ReadLinkTo(file->attachment(), file->node(), file->home(), out);
    }
    if (PathEnd fifo; FindFifo(path.named_descriptor(), fifo).ok()) {
      return ReadLinkTo(*fifo.attachment, fifo.target.node, 0, out);
    }
    if (!setup->executable.empty() && std::string_view(path.text()) == "/proc/self/exe") {
      return CopyOut(setup->executable.view(), out);
    }
  }
  TRY(found);
  if (!S_ISLNK(path_end.target.mode)) return Status(path.empty() ? ENOENT : EINVAL);
  TRY(CheckOutput(buffer, std::min<uint64_t>(bytes, path_end.target.size_bytes)));
  size_t length = 0;
  TRY(path_end.attachment->OwnText(path_end.target.node, out, length));
  return static_cast<long>(std::min(length, out.size()));
}

constexpr Route kRoutes[] = {
    OnNewPath(SYS_mkdir, Plain(0), [](RoutedSyscall& r) { return MakeDirectory(r.path, r[1]); }),
    OnNewPath(SYS_mkdirat, At(0), [](RoutedSyscall& r) { return MakeDirectory(r.path, r[2]); }),
    OnNewPath(SYS_mknod, Plain(0), [](RoutedSyscall& r) { return MakeNode(r.path, r[1], r[2]); }),
    OnNewPath(SYS_mknodat, At(0), [](RoutedSyscall& r) { return MakeNode(r.path, r[2], r[3]); }),
    OnNewPath(SYS_symlink, Plain(1), [](RoutedSyscall& r) { return MakeSymlink(r[0], r.path); }),
    OnNewPath(SYS_symlinkat, At(1), [](RoutedSyscall& r) { return MakeSymlink(r[0], r.path); }),
    OnPath(SYS_unlink, Plain(0), [](RoutedSyscall& r) { return Remove(r.path, 0); }),
    OnPath(SYS_rmdir, Plain(0), [](RoutedSyscall& r) { return Remove(r.path, AT_REMOVEDIR); }),
    OnPath(SYS_unlinkat, At(0), [](RoutedSyscall& r) { return Remove(r.path, r[2]); }),
    OnTwoPaths(SYS_link, Plain(0), Plain(1),
               [](RoutedSyscall& r) { return Link(r.path, r.second_path, 0); }),
    OnTwoPaths(SYS_linkat, At(0), At(2),
               [](RoutedSyscall& r) { return Link(r.path, r.second_path, r[4]); }),
    OnTwoPaths(SYS_rename, Plain(0), Plain(1),
               [](RoutedSyscall& r) { return Rename(r.path, r.second_path, 0); }),
    OnTwoPaths(SYS_renameat, At(0), At(2),
               [](RoutedSyscall& r) { return Rename(r.path, r.second_path, 0); }),
    OnTwoPaths(SYS_renameat2, At(0), At(2),
               [](RoutedSyscall& r) { return Rename(r.path, r.second_path, r[4]); }),
    OnPath(SYS_readlink, Plain(0), [](RoutedSyscall& r) { return ReadLink(r.path, r[1], r[2]); }),
    OnPath(SYS_readlinkat, At(0), [](RoutedSyscall& r) { return ReadLink(r.path, r[2], r[3]); }),
};

}  // namespace

Routes NameRoutes() { return kRoutes; }

Outcome Remove(Path& path, int flags) {
  if ((flags & ~AT_REMOVEDIR) != 0) return Status(EINVAL);
  PathEnd path_end;
  TRY(path.Find(Ending::kStay, path_end));
  if (flags == AT_REMOVEDIR) return Done(client::RemoveDirectory(path_end, Caller::Current()));
  TRY(client::Unlink(path_end, Caller::Current()));
  RemoveStandIn(*path_end.attachment, path_end.target);
  return 0;
}

Outcome Rename(Path& from_path, Path& to_path, uint32_t flags) {
  if ((flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT)) != 0 ||
      ((flags & RENAME_EXCHANGE) != 0 && flags != RENAME_EXCHANGE)) {
    return Status(EINVAL);
  }
  PathEnd from;
  PathEnd to;
  const Status first = from_path.Find(Ending::kStay, from);
  const Status second = to_path.Find(Ending::kStay, to);
  if (first.code() == kOutside && second.code() == kOutside) return Outside();
  TRY(Followed(from_path, first, second));
  TRY(Followed(to_path, second, first));
  if (!first.ok() || !second.ok()) return Status(EXDEV);
  TRY(client::Rename(from, to, Caller::Current(), flags));
  if (to.error == 0) RemoveStandIn(*to.attachment, to.target);
  return 0;
}

}  // namespace evfs::posix
