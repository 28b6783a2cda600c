// Where a path leads: into a mount, or to the kernel.
#pragma once

#include <linux/openat2.h>

#include "evfs/client/names/walk.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

using client::Caller;
using client::Ending;
using client::PathEnd;

// These four call nothing of libc's, so ScreenSyscall() may use them.

// What follows `prefix` in `path`, or null. `prefix` ends with a terminator.
inline const char* After(const char* path, const char* prefix) {
  for (; *prefix != '\0'; ++path, ++prefix) {
    if (*path != *prefix) return nullptr;
  }
  return path;
}

bool Readable(const void* address, size_t bytes = 1);
// Whether the path plainly starts in a mount. One that gets there some other way fails in the
// kernel, where the mount does not exist. Null counts as empty.
bool StartsInside(int dirfd, const char* path);
// Whether the last component has the name of a mount, so that the kernel might create it.
bool EndsLikeMount(const char* path);

// These are what the kernel says of a mount, a placeholder and the parked working directory.
inline bool MountMayExplain(long result) {
  return result == -ENOENT || result == -ENXIO || result == -ESRCH;
}

// A path argument of a call.
class Path {
 public:
  Path(int dirfd, const char* text) : dirfd_(dirfd), text_(text) {}

  // Outside() if it ends outside the mounts. The last name need not exist.
  Status Find(Ending ending, PathEnd& path_end);
  // For a call on something that exists. `flags` may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
  Status FindExisting(int flags, PathEnd& path_end);

  // Has the path followed with other ids than the current ones. They must outlive this.
  void set_caller(const Caller& caller) { caller_ = &caller; }

  // With openat2's RESOLVE_ flags.
  void Restrict(uint32_t resolve) { resolve_ = resolve; }
  bool restricted() const { return resolve_ != 0; }

  int dirfd() const { return dirfd_; }
  const char* text() const { return text_; }
  bool empty() const { return text_ == nullptr || (Readable(text_) && text_[0] == '\0'); }
  // The open file that the path named as a whole, as "/dev/fd/3" does, or null. It is set even if
  // the link was not followed.
  File* named_file() const { return named_file_; }
  // The same for any descriptor, or -1.
  int named_descriptor() const { return named_descriptor_; }

  // Whether following it has led into a mount at any point.
  bool entered() const { return entered_; }
  // After Outside(): the path that the kernel should get instead, or null.
  const char* replacement() const { return replaced_ ? cursor_.rest().data() : nullptr; }
  // Sends the call to this absolute path of the kernel's. Gives Outside().
  Status Redirect(std::string_view path);
  bool redirected() const { return redirected_; }

 private:
  struct Start {
    Attachment* attachment = nullptr;
    shm::NodeId node;
  };

  bool Has(uint32_t flags) const { return (resolve_ & flags) != 0; }
  bool scoped() const { return Has(RESOLVE_BENEATH | RESOLVE_IN_ROOT); }
  Status FindStart(Start& start);
  Status Leave(client::Walked walked, const Start& scope, Start& start);
  Status FindEntrance(Ending ending, Start& start);
  Result<bool> EnterByName(client::PathCursor& cursor, Ending ending, Start& start);
  Result<bool> EnterByLink(client::PathCursor& cursor, std::string_view rest, Ending ending,
                           Start& start);
  Result<bool> EnterThroughKernel(client::PathCursor& probe, Ending ending, Start& start);

  int dirfd_;
  const char* text_;
  const Caller* caller_ = nullptr;
  File* named_file_ = nullptr;
  int named_descriptor_ = -1;
  uint8_t resolve_ = 0;
  bool entered_ = false;
  bool redirected_ = false;
  bool replaced_ = false;
  client::PathCursor cursor_;
};

// The working directory if it is in a mount, found again if its engine has been replaced.
Result<File*> WorkingDirectory();

// Puts the absolute path of the file in front of the cursor. ENOENT if it has none.
Status PrependAbsolutePath(Attachment& attachment, shm::NodeId node, uint32_t home,
                           client::PathCursor& cursor);
inline Status PrependAbsolutePath(const File& file, client::PathCursor& cursor) {
  return PrependAbsolutePath(file.attachment(), file.node(), file.home(), cursor);
}

}  // namespace evfs::posix
