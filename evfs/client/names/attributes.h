// Reading and changing an inode's attributes, with Linux's checks.
#pragma once

#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <span>

#include "evfs/client/names/caller.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {

// What statfs() gives as f_type: "EvFS".
inline constexpr long kFileSystemMagic = 0x45764653;

void FillStat(const Attachment& attachment, const Attributes& node, struct stat& out);
Status StatVolume(Attachment& attachment, struct statfs& out);
Status StatVolume(Attachment& attachment, struct statvfs& out);

Status ChangeMode(Attachment& attachment, const Attributes& node, const Caller& caller,
                  uint32_t mode);
// An id of -1 stays as it is.
Status ChangeOwner(Attachment& attachment, const Attributes& node, const Caller& caller, uid_t uid,
                   gid_t gid);
// `times` is as for utimensat().
Status ChangeTimes(Attachment& attachment, const Attributes& node, const Caller& caller,
                   const timespec* times);

// Clears the set-id bits that a change to the file's data takes away.
Status DropSetId(Attachment& attachment, NodeId node, const Caller& caller);
// Of a regular file that the caller may write.
Status Truncate(Attachment& attachment, NodeId node, const Caller& caller, uint64_t size_bytes);

// As the system calls. The namespaces are user, trusted and security, and there are ACLs.
Result<long> GetXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                      std::string_view name, std::span<char> value);
Status SetXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                std::string_view name, std::span<const char> value, uint32_t flags);
Result<long> ListXattrs(Attachment& attachment, const Attributes& node, const Caller& caller,
                        std::span<char> list);
Status RemoveXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                   std::string_view name);

}  // namespace evfs::client
