#include <linux/limits.h>

#include <algorithm>

#include "evfs/client/names/attributes.h"

namespace evfs::client {
namespace {

constexpr std::string_view kTrusted = "trusted.";

Status MayUse(const Attributes& node, const Caller& caller, std::string_view name,
              uint32_t wanted) {
  const bool writes = wanted == W_OK;
  const Status hidden(writes ? EPERM : ENODATA);
  if (shm::NamesAcl(name) && !S_ISLNK(node.mode)) {
    return Status(writes && !caller.ActsAsOwner(node) ? EPERM : 0);
  }
  if (name.starts_with("system.")) return Status(EOPNOTSUPP);
  if (name.starts_with("security.")) {
    if (writes && !caller.Can(CAP_SYS_ADMIN)) return hidden;
  } else if (name.starts_with(kTrusted)) {
    if (!caller.Can(CAP_SYS_ADMIN)) return hidden;
  } else if (name.starts_with("user.")) {
    if (!S_ISREG(node.mode) && !S_ISDIR(node.mode)) return hidden;
    const bool sticky = S_ISDIR(node.mode) && (node.mode & S_ISVTX) != 0;
    if (writes && sticky && !caller.ActsAsOwner(node)) return hidden;
    TRY(caller.Check(node, wanted));
  } else {
    TRY(caller.Check(node, wanted));
    return Status(EOPNOTSUPP);
  }
  return name.find('.') + 1 == name.size() ? Status(EINVAL) : Status();
}

}  // namespace

Result<long> GetXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                      std::string_view name, std::span<char> value) {
  TRY(MayUse(node, caller, name, R_OK));
  // `ls -l` and `cp -a` ask this of every file.
  if ((name == shm::kAccessAcl && node.acl_reader == nullptr) ||
      (name == shm::kDefaultAcl && !node.passes_on_acl)) {
    return Status(ENODATA);
  }
  const size_t room = std::min<size_t>(value.size(), XATTR_SIZE_MAX);
  const QueuePairLease queue_pair = attachment.TakeQueuePair(QueuePairUse::kQuick);
  TRY_ASSIGN(const shm::Reply reply,
             queue_pair->Call({.node = node.node,
                               .call = {.kind = CallKind::kGetXattr, .length_bytes = room},
                               .name = name}));
  std::copy_n(queue_pair->buffer(), std::min(room, reply.value),
              std::as_writable_bytes(value).begin());
  return static_cast<long>(reply.value);
}

Status SetXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                std::string_view name, std::span<const char> value, uint32_t flags) {
  if (value.size() > XATTR_SIZE_MAX) return Status(E2BIG);
  if (shm::NamesAcl(name)) TRY(shm::CheckAclForm({value.data(), value.size()}));
  if (name == shm::kDefaultAcl && !S_ISDIR(node.mode) && !S_ISLNK(node.mode)) {
    return Status(value.size() > shm::kAclHeaderBytes ? EACCES : 0);
  }
  TRY(MayUse(node, caller, name, W_OK));
  TRY(attachment.MayChange());
  const QueuePairLease queue_pair = attachment.TakeQueuePair(QueuePairUse::kChange);
  std::ranges::copy(std::as_bytes(value), queue_pair->buffer());
  const shm::Call call = {.kind = CallKind::kSetXattr,
                          .flags = caller.MayKeepSetGid(node.gid) ? 0 : shm::kCallDropSetGid,
                          .mode = flags,
                          .length_bytes = value.size()};
  return queue_pair->Call({.node = node.node, .call = call, .name = name}).status();
}

Result<long> ListXattrs(Attachment& attachment, const Attributes& node, const Caller& caller,
                        std::span<char> list) {
  const QueuePairLease queue_pair = attachment.TakeQueuePair(QueuePairUse::kQuick);
  const shm::Call call = {.kind = CallKind::kListXattrs, .length_bytes = XATTR_LIST_MAX};
  TRY_ASSIGN(const shm::Reply reply, queue_pair->Call({.node = node.node, .call = call}));
  std::string_view all(reinterpret_cast<const char*>(queue_pair->buffer()), reply.value);
  long total = 0;
  for (size_t end = 0; (end = all.find('\0')) != all.npos; all.remove_prefix(end + 1)) {
    if (all.starts_with(kTrusted) && !caller.Can(CAP_SYS_ADMIN)) continue;
    if (!list.empty()) {
      if (total + end + 1 > list.size()) return Status(ERANGE);
      std::memcpy(&list[total], all.data(), end + 1);
    }
    total += static_cast<long>(end + 1);
  }
  return total;
}

Status RemoveXattr(Attachment& attachment, const Attributes& node, const Caller& caller,
                   std::string_view name) {
  if (shm::NamesAcl(name)) return SetXattr(attachment, node, caller, name, {}, 0);
  TRY(MayUse(node, caller, name, W_OK));
  return attachment
      .Call({.node = node.node, .call = {.kind = CallKind::kRemoveXattr}, .name = name})
      .status();
}

}  // namespace evfs::client
