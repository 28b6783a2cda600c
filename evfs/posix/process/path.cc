#include "evfs/posix/process/path.h"

#include "evfs/client/names/names.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/maps/mappings.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

// Pages that have been found readable, each as its last address.
EVFS_TABLE constinit std::array<shm::Cell<uintptr_t>, 256> readable_pages{};

// A probe alone would kill a thread that has blocked SIGSEGV, for a call that is the kernel's.
bool PageIsReadable(uintptr_t last_byte) {
  shm::Cell<uintptr_t>& known = readable_pages[last_byte / kPageBytes % readable_pages.size()];
  const auto* const address = reinterpret_cast<const void*>(last_byte);
  if (known == last_byte) return shm::Probe(address, 1, shm::Access::kRead);
  // The kernel reads the mask before it finds that it was asked for nothing.
  constexpr size_t kMaskBytes = sizeof(client::SignalMask);
  if (Kernel(SYS_rt_sigprocmask, -1, last_byte + 1 - kMaskBytes, nullptr, kMaskBytes) == -EFAULT) {
    return mappings.AnyPaged(address, 1) && shm::Probe(address, 1, shm::Access::kRead);
  }
  known = last_byte;
  return true;
}

}  // namespace

bool Readable(const void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t at = start; at - start < bytes; at = (at | (kPageBytes - 1)) + 1) {
    if (!PageIsReadable(at | (kPageBytes - 1))) return false;
  }
  return true;
}

bool StartsInside(int dirfd, const char* path) {
  const Process& process = *Process::current();
  if (path != nullptr && !Readable(path)) return false;
  if (path == nullptr || path[0] != '/') {
    if (dirfd == AT_FDCWD) return process.directory.load(std::memory_order_relaxed) != nullptr;
    return process.descriptors.Find(dirfd) != nullptr;
  }
  for (const Mount& mount : setup->mounts()) {
    const char* rest = After(path, mount.path.c_str());
    if (rest != nullptr && (*rest == '/' || *rest == '\0')) return true;
  }
  if (!setup->farm.empty() && After(path, setup->farm.c_str()) != nullptr) return true;
  return (process.uses_mounts() || !setup->executable.empty()) &&
         (After(path, "/dev/fd/") != nullptr || After(path, "/dev/std") != nullptr ||
          After(path, "/proc/") != nullptr);
}

bool EndsLikeMount(const char* path) {
  if (path == nullptr || !Readable(path)) return false;
  const char* last = path;
  for (; *path != '\0'; ++path) {
    if (path[0] == '/' && path[1] != '/' && path[1] != '\0') last = path + 1;
  }
  for (const Mount& mount : setup->mounts()) {
    const char* rest = After(last, mount.leaf().data());
    if (rest != nullptr && (*rest == '/' || *rest == '\0')) return true;
  }
  return false;
}

Result<File*> WorkingDirectory() {
  Process& process = *Process::current();
  File* directory = process.directory;
  if (directory == nullptr || directory->attachment().alive()) return directory;
  const client::Exclusive exclusive;
  directory = process.directory;
  if (directory == nullptr || directory->attachment().alive()) return directory;
  TRY_ASSIGN(Attachment * attachment,
             process.volumes[setup->IndexOf(directory->attachment())].Attach());
  TRY_ASSIGN(File * found, client::OpenUnchecked(*attachment, directory->node(), O_PATH));
  process.directory.exchange(found)->Release();
  return found;
}

Status PrependAbsolutePath(Attachment& attachment, shm::NodeId node, uint32_t home,
                           client::PathCursor& cursor) {
  if (!attachment.alive()) return Status(EIO);
  TRY(client::PrependPathOf(attachment, node, home, cursor));
  return cursor.Prepend(setup->mounts()[setup->IndexOf(attachment)].path.view());
}

// Leaves `start` alone if the path does not start from a directory of a mount.
Status Path::FindStart(Start& start) {
  File* file = Process::current()->descriptors.Find(dirfd_);
  if (dirfd_ == AT_FDCWD) {
    TRY_ASSIGN(file, WorkingDirectory());
  }
  if (file == nullptr) return {};
  if (!file->attachment().alive()) return Status(EIO);
  if (cursor_.rest().empty()) named_file_ = file;
  start = {&file->attachment(), file->node()};
  return {};
}

Status Path::Find(Ending ending, PathEnd& path_end) {
  if (text_ == nullptr || !Readable(text_)) return Status(EFAULT);
  const size_t length = strnlen(text_, PATH_MAX);
  if (length == 0) return Status(ENOENT);
  if (length == PATH_MAX) return Status(ENAMETOOLONG);
  cursor_.Restart({text_, length});
  replaced_ = false;
  Start start;
  if (text_[0] != '/' || Has(RESOLVE_IN_ROOT)) TRY(FindStart(start));
  Start scope;
  if (restricted()) [[unlikely]] {
    entered_ = start.attachment != nullptr;
    if (Has(RESOLVE_BENEATH) && text_[0] == '/') return Status(EXDEV);
    if (Has(RESOLVE_NO_SYMLINKS)) cursor_.ForbidLinks();
    if (scoped() && entered_) cursor_.set_root((scope = start).node);
  }
  while (true) {
    if (start.attachment == nullptr) {
      TRY(FindEntrance(ending, start));
      if (Has(RESOLVE_NO_XDEV)) return Status(EXDEV);
    }
    const Caller& caller = caller_ != nullptr ? *caller_ : Caller::Current();
    TRY_ASSIGN(const client::Walked walked,
               client::Walk(*start.attachment, start.node, caller, cursor_, ending, path_end));
    if (walked == client::Walked::kArrived) return {};
    TRY(Leave(walked, scope, start));
  }
}

// Says where to go on after ".." of the root, or an absolute symlink. `scope` is where RESOLVE_
// flags keep the path, if that is in a mount.
[[gnu::noinline]] Status Path::Leave(client::Walked walked, const Start& scope, Start& start) {
  if (Has(RESOLVE_IN_ROOT) && scope.attachment != nullptr) {
    start = scope;
    return {};
  }
  const bool above = walked == client::Walked::kAboveRoot;
  if (Has(RESOLVE_NO_XDEV | RESOLVE_BENEATH) || (above && scoped())) return Status(EXDEV);
  if (above) {
    TRY(cursor_.Prepend("."));
    TRY(cursor_.Prepend(setup->mounts()[setup->IndexOf(*start.attachment)].folder()));
  }
  replaced_ = true;
  start = {};
  return {};
}

Status Path::FindExisting(int flags, PathEnd& path_end) {
  if ((flags & AT_EMPTY_PATH) == 0 || !empty()) {
    TRY(Find((flags & AT_SYMLINK_NOFOLLOW) != 0 ? Ending::kFollowIfSlash : Ending::kFollow,
             path_end));
    return path_end.Exists();
  }
  Start start;
  TRY(FindStart(start));
  if (start.attachment == nullptr) return FindFifo(dirfd_, path_end);
  path_end.attachment = start.attachment;
  return start.attachment->ReadAttributes(start.node, path_end.target);
}

Status Path::Redirect(std::string_view path) {
  cursor_.set_rest("");
  TRY(cursor_.Prepend(path));
  replaced_ = redirected_ = true;
  return Outside();
}

}  // namespace evfs::posix
