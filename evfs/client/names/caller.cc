#include "evfs/client/names/caller.h"

#include <sys/stat.h>

#include <algorithm>

#include "evfs/client/runtime/memory.h"

namespace evfs::client {

constinit thread_local Caller Caller::current;

[[gnu::noinline]] void Caller::Load() {
  uid_ = Kernel(SYS_setfsuid, -1);
  gid_ = Kernel(SYS_setfsgid, -1);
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

bool Caller::Overrides(const shm::Attributes& node, uint32_t wanted) const {
  if (S_ISDIR(node.mode)) {
    return Can(CAP_DAC_OVERRIDE) || ((wanted & W_OK) == 0 && Can(CAP_DAC_READ_SEARCH));
  }
  if (wanted == R_OK && Can(CAP_DAC_READ_SEARCH)) return true;
  const bool executable = (node.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
  return Can(CAP_DAC_OVERRIDE) && ((wanted & X_OK) == 0 || executable);
}

}  // namespace evfs::client
