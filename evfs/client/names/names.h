// Opening, and changing names, with Linux's checks in Linux's order.
#pragma once

#include "evfs/client/names/walk.h"

namespace evfs::client {

// The mode that is asked for. A directory's default ACL takes the place of the umask.
struct NewMode {
  uint32_t bits = 0;
  uint32_t umask = 0;
};

// The flags that open() acts on, or EINVAL.
Result<int> CheckOpenFlags(int flags);
Ending EndingForOpen(int flags);

// The checks of opening what is there already.
Status MayOpen(const PathEnd& path_end, const Caller& caller, int flags);
// EAGAIN if the name changed meanwhile: walk again. FIFOs, sockets and devices open only with
// O_PATH.
Result<File*> Open(const PathEnd& path_end, const Caller& caller, int flags, NewMode mode);

// Opens a node that the caller reached by a path, with no check of permission.
Result<File*> OpenUnchecked(Attachment& attachment, NodeId node, int flags);

// Any kind of inode. `target` is a symlink's.
Result<NodeId> Make(const PathEnd& path_end, const Caller& caller, NewMode mode,
                    uint32_t device = 0, std::string_view target = {});
// The failure, if any, of putting something new at the place.
Status Vacant(const PathEnd& path_end, bool for_directory);
Status Link(const PathEnd& from, const PathEnd& to, const Caller& caller);
Status Unlink(const PathEnd& path_end, const Caller& caller);
Status RemoveDirectory(const PathEnd& path_end, const Caller& caller);
// With renameat2's flags.
Status Rename(const PathEnd& from, const PathEnd& to, const Caller& caller, uint32_t flags);

// EXDEV for two volumes. EIO if an engine has gone, since the other may be its successor.
Status CheckOneVolume(const Attachment& first, const Attachment& second);

}  // namespace evfs::client
