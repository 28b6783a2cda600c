#include "evfs/fs/names/acl.h"

#include <sys/stat.h>

#include <cstring>

namespace evfs::fs {
namespace {

constexpr posix_acl_xattr_header kHeader = {POSIX_ACL_XATTR_VERSION};
constexpr uint32_t kNamed = ACL_USER | ACL_GROUP;
constexpr uint32_t kRequired = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER;
constexpr int kOwnerShift = 6;
constexpr int kGroupShift = 3;

}  // namespace

Result<Acl> Acl::Parse(std::string_view value) {
  Acl acl;
  if (value.empty()) return acl;
  TRY(shm::CheckAclForm(value));
  value.remove_prefix(sizeof(kHeader));
  acl.entries_.resize(value.size() / sizeof(shm::AclEntry));
  value.copy(reinterpret_cast<char*>(acl.entries_.data()), value.size());

  // The tags are single bits, in the order that the entries must have.
  uint32_t seen = 0;
  for (shm::AclEntry& entry : acl.entries_) {
    const uint32_t tag = entry.e_tag;
    const bool named = (tag & kNamed) != 0;
    if (seen >= (named ? 2 * tag : tag) || entry.e_perm > S_IRWXO) return Status(EINVAL);
    if (!named) entry.e_id = UINT32_MAX;
    seen |= tag;
  }
  const uint32_t needed = (seen & kNamed) != 0 ? kRequired | ACL_MASK : kRequired;
  if (seen != 0 && (seen & needed) != needed) return Status(EINVAL);
  return acl;
}

std::string Acl::Value() const {
  return std::string(reinterpret_cast<const char*>(&kHeader), sizeof(kHeader))
      .append(reinterpret_cast<const char*>(entries_.data()),
              entries_.size() * sizeof(shm::AclEntry));
}

// The mask, or without one the group, is the last but one.
size_t Acl::IndexFor(int shift) const {
  return shift == kOwnerShift ? 0 : entries_.size() - (shift == kGroupShift ? 2 : 1);
}

uint32_t Acl::Permissions() const {
  uint32_t mode = 0;
  for (const int shift : {kOwnerShift, kGroupShift, 0}) {
    mode |= entries_[IndexFor(shift)].e_perm << shift;
  }
  return mode;
}

void Acl::SetPermissions(uint32_t mode) {
  for (const int shift : {kOwnerShift, kGroupShift, 0}) {
    entries_[IndexFor(shift)].e_perm = mode >> shift & S_IRWXO;
  }
}

}  // namespace evfs::fs
