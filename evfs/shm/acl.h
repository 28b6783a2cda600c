// POSIX ACLs, as the values of their extended attributes: a version word, and then the entries.
#pragma once

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <cstdint>
#include <string_view>

namespace evfs::shm {

inline constexpr std::string_view kAccessAcl = "system.posix_acl_access";
inline constexpr std::string_view kDefaultAcl = "system.posix_acl_default";
inline constexpr size_t kAclHeaderBytes = sizeof(posix_acl_xattr_header);
using AclEntry = posix_acl_xattr_entry;

inline bool NamesAcl(std::string_view name) { return name == kAccessAcl || name == kDefaultAcl; }

}  // namespace evfs::shm
