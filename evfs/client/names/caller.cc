#include "evfs/client/names/caller.h"

#include <sys/stat.h>

#include <algorithm>

#include "evfs/client/runtime/memory.h"
#include "evfs/client/runtime/path_buffer.h"

namespace evfs::client {

constinit thread_local Caller Caller::current;

[[gnu::noinline]] void Caller::Load() {
  const bool ask = !HasSyscallFilter();
  uid_ = Kernel(ask || has_own_uid ? SYS_setfsuid : SYS_geteuid, -1);
  gid_ = Kernel(ask || has_own_gid ? SYS_setfsgid : SYS_getegid, -1);
  real_uid_ = Kernel(SYS_getuid);
  real_gid_ = Kernel(SYS_getgid);
  group_count_ = static_cast<int>(Kernel(SYS_getgroups, groups_.size(), groups_.data()));
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  Kernel(SYS_capget, &header, sets.data());
  capabilities_ = sets[0].effective;
  permitted_ = sets[0].permitted;
  known_ = true;
}

Caller Caller::Real() {
  Caller real = Current();
  real.uid_ = real.real_uid_;
  real.gid_ = real.real_gid_;
  real.capabilities_ = real.uid_ == 0 ? real.permitted_ : 0;
  return real;
}

[[gnu::noinline]] bool Caller::InGroup(gid_t group) const {
  if (group == gid_) return true;
  if (group_count_ >= 0)
    return std::count(groups_.data(), groups_.data() + group_count_, group) != 0;
  const Result<Pages> all = Pages::Allocate(NGROUPS_MAX * sizeof(gid_t));
  if (!all.ok()) return false;
  const long count = std::max(Kernel(SYS_getgroups, NGROUPS_MAX, all->get()), 0L);
  return std::count(all->get<gid_t>(), all->get<gid_t>() + count, group) != 0;
}

// For one who is not the owner. Of the groups that match, one must grant all.
bool Caller::Grants(std::span<const shm::AclEntry> acl, gid_t group, uint32_t wanted) const {
  const auto mask = std::ranges::find(acl, ACL_MASK, &shm::AclEntry::e_tag);
  const bool within_mask = mask == acl.end() || (wanted & ~mask->e_perm) == 0;
  bool in_a_group = false;
  for (const shm::AclEntry& entry : acl) {
    const bool enough = (wanted & ~entry.e_perm) == 0;
    if (entry.e_tag == ACL_USER && entry.e_id == uid_) return enough && within_mask;
    if (entry.e_tag == ACL_OTHER) return enough && !in_a_group;
    if ((entry.e_tag == ACL_GROUP_OBJ && InGroup(group)) ||
        (entry.e_tag == ACL_GROUP && InGroup(entry.e_id))) {
      if (enough) return within_mask;
      in_a_group = true;
    }
  }
  return false;
}

[[gnu::noinline]] Status Caller::CheckAcl(const shm::Attributes& node, uint32_t wanted) const {
  // Linux passes over an ACL whose mask is empty.
  if ((node.mode & S_IRWXG) == 0) return CheckMode(node, wanted);
  if (Overrides(node, wanted)) return {};
  PathBuffer buffer;
  TRY_ASSIGN(char* const value, buffer.Get());
  const shm::Reader& reader = *node.acl_reader;
  for (; reader.view().engine_alive(); Kernel(SYS_sched_yield)) {
    size_t bytes = 0;
    if (reader.Acl(node.node, {value, shm::kMaxSymlinkBytes}, bytes) == shm::Answer::kFound &&
        bytes >= shm::kAclHeaderBytes) {
      const std::span acl(reinterpret_cast<const shm::AclEntry*>(value + shm::kAclHeaderBytes),
                          (bytes - shm::kAclHeaderBytes) / sizeof(shm::AclEntry));
      return Status(Grants(acl, node.gid, wanted) ? 0 : EACCES);
    }
    shm::Attributes now;
    const shm::Answer answer = reader.ReadAttributes(node.node, now);
    if (answer == shm::Answer::kMissing) return Status(ENOENT);
    if (answer == shm::Answer::kFound && now.acl_reader == nullptr) return CheckMode(now, wanted);
  }
  return Status(EIO);
}

bool Caller::Overrides(const shm::Attributes& node, uint32_t wanted) const {
  if (S_ISDIR(node.mode)) {
    return Can(CAP_DAC_OVERRIDE) || ((wanted & W_OK) == 0 && Can(CAP_DAC_READ_SEARCH));
  }
  if (wanted == R_OK && Can(CAP_DAC_READ_SEARCH)) return true;
  const bool executable = (node.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
  return Can(CAP_DAC_OVERRIDE) && ((wanted & X_OK) == 0 || executable);
}

}  // namespace evfs::client
