// Who is asking, and what modes and ACLs allow them. The engine checks none of this.
#pragma once

#include <linux/capability.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>

#include "evfs/client/runtime/kernel.h"
#include "evfs/shm/acl.h"
#include "evfs/shm/reader.h"

namespace evfs::client {

class Caller {
 public:
  // The calling thread's file-system ids, remembered until Forget().
  static const Caller& Current() {
    Caller& caller = ThisThread(current);
    if (!caller.known_) caller.Load();
    return caller;
  }
  // Call it when the thread's ids, groups or capabilities change.
  static void Forget() { ThisThread(current).known_ = false; }
  // Call these when the program has set a file-system id. Until then a filter may forbid asking.
  static void ExpectOwnUid() { has_own_uid = true; }
  static void ExpectOwnGid() { has_own_gid = true; }
  // Makes the calling thread act as another did.
  static void Become(const Caller& other) { ThisThread(current) = other; }
  // With the real ids, as access() uses.
  static Caller Real();
  // On behalf of another process, with no further groups. Bit N is capability N.
  static Caller Of(uid_t uid, gid_t gid, uint32_t capabilities) {
    Caller other;
    other.uid_ = uid;
    other.gid_ = gid;
    other.capabilities_ = capabilities;
    return other;
  }

  uid_t uid() const { return uid_; }
  gid_t gid() const { return gid_; }
  bool Can(int capability) const { return (capabilities_ >> capability & 1) != 0; }
  bool InGroup(gid_t group) const;
  bool ActsAsOwner(const shm::Attributes& node) const {
    return node.uid == uid_ || Can(CAP_FOWNER);
  }
  bool MayKeepSetGid(gid_t group) const { return Can(CAP_FSETID) || InGroup(group); }

  // `wanted` is made of R_OK, W_OK and X_OK. EACCES if one of them is denied.
  Status Check(const shm::Attributes& node, uint32_t wanted) const {
    if (node.acl_reader != nullptr && node.uid != uid_) [[unlikely]]
      return CheckAcl(node, wanted);
    return CheckMode(node, wanted);
  }

 private:
  static constinit thread_local Caller current;
  static constinit inline shm::Cell<bool> has_own_uid{};
  static constinit inline shm::Cell<bool> has_own_gid{};

  Status CheckMode(const shm::Attributes& node, uint32_t wanted) const {
    const int shift = node.uid == uid_ ? 6 : InGroup(node.gid) ? 3 : 0;
    if ((wanted & ~(node.mode >> shift)) == 0 || Overrides(node, wanted)) return {};
    return Status(EACCES);
  }
  Status CheckAcl(const shm::Attributes& node, uint32_t wanted) const;
  bool Grants(std::span<const shm::AclEntry> acl, gid_t group, uint32_t wanted) const;
  void Load();
  bool Overrides(const shm::Attributes& node, uint32_t wanted) const;

  bool known_ = false;
  uid_t uid_ = 0;
  gid_t gid_ = 0;
  uid_t real_uid_ = 0;
  gid_t real_gid_ = 0;
  uint32_t capabilities_ = 0;
  uint32_t permitted_ = 0;
  // Negative if they do not fit here.
  int group_count_ = 0;
  std::array<gid_t, 32> groups_{};
};

}  // namespace evfs::client
