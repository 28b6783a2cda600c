// POSIX ACLs, as the values of their extended attributes: a version word, and then the entries.
#pragma once

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <bit>
#include <cstdint>
#include <string_view>

#include "evfs/base/result.h"

namespace evfs::shm {

inline constexpr std::string_view kAccessAcl = "system.posix_acl_access";
inline constexpr std::string_view kDefaultAcl = "system.posix_acl_default";
inline constexpr size_t kAclHeaderBytes = sizeof(posix_acl_xattr_header);
using AclEntry = posix_acl_xattr_entry;

inline bool NamesAcl(std::string_view name) { return name == kAccessAcl || name == kDefaultAcl; }

// What Linux checks before it looks at the file: the version, the size and each tag alone.
inline Status CheckAclForm(std::string_view value) {
  if (value.empty()) return {};
  posix_acl_xattr_header header;
  if (value.copy(reinterpret_cast<char*>(&header), kAclHeaderBytes) != kAclHeaderBytes) {
    return Status(EINVAL);
  }
  if (header.a_version != POSIX_ACL_XATTR_VERSION) return Status(EOPNOTSUPP);
  for (size_t at = kAclHeaderBytes; at != value.size(); at += sizeof(AclEntry)) {
    AclEntry entry;
    if (value.copy(reinterpret_cast<char*>(&entry), sizeof(entry), at) != sizeof(entry) ||
        !std::has_single_bit(entry.e_tag) || entry.e_tag > ACL_OTHER ||
        ((entry.e_tag & (ACL_USER | ACL_GROUP)) != 0 && entry.e_id == UINT32_MAX)) {
      return Status(EINVAL);
    }
  }
  return {};
}

}  // namespace evfs::shm
