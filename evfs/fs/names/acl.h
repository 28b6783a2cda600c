#pragma once

#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/shm/acl.h"

namespace evfs::fs {

// A valid POSIX ACL, and how it goes together with the nine bits of a mode.
class Acl {
 public:
  // With Linux's errors. A value may have no entries, which stands for no ACL.
  static Result<Acl> Parse(std::string_view value);

  bool empty() const { return entries_.empty(); }
  // Whether it has a mask, and so says more than a mode can.
  bool extended() const { return entries_.size() > 3; }
  std::string Value() const;

  // These need it not to be empty.
  uint32_t Permissions() const;
  void SetPermissions(uint32_t mode);

 private:
  // The entry that stands for the owner's, the group's or the others' bits.
  size_t IndexFor(int shift) const;

  std::vector<shm::AclEntry> entries_;
};

}  // namespace evfs::fs
