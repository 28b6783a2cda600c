#include "evfs/client/names/attributes.h"

namespace evfs::client {
namespace {

Status Set(Attachment& attachment, NodeId node, shm::Call call) {
  call.kind = CallKind::kSetAttributes;
  return attachment.Call({.node = node, .call = call}).status();
}

uint32_t WithoutSetId(const Attributes& node, const Caller& caller) {
  const bool keeps_gid = (node.mode & S_IXGRP) == 0 && caller.MayKeepSetGid(node.gid);
  return node.mode & ~(keeps_gid ? S_ISUID : S_ISUID | S_ISGID);
}

Result<int64_t> ToNanoseconds(const timespec& time) {
  if (time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT) return FileTimeNs();
  if (time.tv_nsec < 0 || time.tv_nsec >= kSecondNs) return Status(EINVAL);
  // Linux, too, clamps a time that the file system cannot hold.
  constexpr int64_t kLimitSeconds = INT64_MAX / kSecondNs - 1;
  return std::clamp(time.tv_sec, -kLimitSeconds, kLimitSeconds) * kSecondNs + time.tv_nsec;
}

}  // namespace

void FillStat(const Attachment& attachment, const Attributes& node, struct stat& out) {
  constexpr uint64_t kStatBlockBytes = 512;
  out = {};
  out.st_dev = attachment.device_number();
  out.st_ino = node.node.inode;
  out.st_nlink = node.links;
  out.st_mode = node.mode;
  out.st_uid = node.uid;
  out.st_gid = node.gid;
  out.st_rdev = node.device;
  out.st_size = static_cast<off_t>(node.size_bytes);
  out.st_blksize = kPageBytes;
  out.st_blocks = static_cast<blkcnt_t>(node.backed_pages * (kPageBytes / kStatBlockBytes));
  out.st_atim = ToTimespec(node.atime_ns);
  out.st_mtim = ToTimespec(node.mtime_ns);
  out.st_ctim = ToTimespec(node.ctime_ns);
}

static int FlagsOf(const Attachment& attachment) {
  return ST_NOATIME | ST_NODEV | ST_NOSUID | (attachment.read_only() ? ST_RDONLY : 0);
}

Status StatVolume(Attachment& attachment, struct statfs& out) {
  shm::VolumeUsage usage;
  const QueuePairLease queue_pair = attachment.TakeQueuePair(QueuePairUse::kChange);
  TRY(queue_pair->Call(
      {.node = shm::kRoot, .call = {.kind = CallKind::kUsage, .length_bytes = sizeof(usage)}}));
  std::memcpy(&usage, queue_pair->buffer(), sizeof(usage));
  // The kernel's ST_VALID: the other flags mean something.
  constexpr long kFlagsValid = 0x20;
  out = {};
  out.f_type = kFileSystemMagic;
  out.f_bsize = out.f_frsize = kPageBytes;
  out.f_blocks = usage.total_pages;
  out.f_bfree = out.f_bavail = usage.free_pages;
  out.f_files = usage.total_inodes;
  out.f_ffree = usage.free_inodes;
  std::memcpy(&out.f_fsid, &attachment.reader().view().header().volume_id, sizeof(out.f_fsid));
  out.f_namelen = shm::kMaxNameBytes;
  out.f_flags = kFlagsValid | FlagsOf(attachment);
  return {};
}

Status StatVolume(Attachment& attachment, struct statvfs& out) {
  struct statfs usage = {};
  TRY(StatVolume(attachment, usage));
  out = {};
  out.f_bsize = out.f_frsize = usage.f_bsize;
  out.f_blocks = usage.f_blocks;
  out.f_bfree = out.f_bavail = usage.f_bfree;
  out.f_files = usage.f_files;
  out.f_ffree = out.f_favail = usage.f_ffree;
  out.f_fsid = attachment.reader().view().header().volume_id;
  out.f_flag = FlagsOf(attachment);
  out.f_namemax = usage.f_namelen;
  return {};
}

Status ChangeMode(Attachment& attachment, const Attributes& node, const Caller& caller,
                  uint32_t mode) {
  if (S_ISLNK(node.mode)) return Status(EOPNOTSUPP);
  if (!caller.ActsAsOwner(node)) return Status(EPERM);
  if (!caller.MayKeepSetGid(node.gid)) mode &= ~S_ISGID;
  return Set(attachment, node.node, {.flags = shm::kSetMode, .mode = mode & ALLPERMS});
}

Status ChangeOwner(Attachment& attachment, const Attributes& node, const Caller& caller, uid_t uid,
                   gid_t gid) {
  shm::Call call = {.uid = uid, .gid = gid};
  const bool owner = node.uid == caller.uid();
  if (uid != static_cast<uid_t>(-1)) {
    if (!caller.Can(CAP_CHOWN) && (!owner || uid != node.uid)) return Status(EPERM);
    call.flags |= shm::kSetUid;
  }
  if (gid != static_cast<gid_t>(-1)) {
    const bool own_group = owner && (gid == node.gid || caller.InGroup(gid));
    if (!caller.Can(CAP_CHOWN) && !own_group) return Status(EPERM);
    call.flags |= shm::kSetGid;
  }
  if (const uint32_t mode = WithoutSetId(node, caller); !S_ISDIR(mode) && mode != node.mode) {
    if (!caller.ActsAsOwner(node)) return Status(EPERM);
    call.flags |= shm::kSetMode;
    call.mode = mode & ALLPERMS;
  }
  return Set(attachment, node.node, call);
}

Status ChangeTimes(Attachment& attachment, const Attributes& node, const Caller& caller,
                   const timespec* times) {
  static constexpr timespec kNow[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
  if (times == nullptr) times = kNow;
  shm::Call call;
  TRY_ASSIGN(call.atime_ns, ToNanoseconds(times[0]));
  TRY_ASSIGN(call.mtime_ns, ToNanoseconds(times[1]));
  if (times[0].tv_nsec != UTIME_OMIT) call.flags |= shm::kSetAtime;
  if (times[1].tv_nsec != UTIME_OMIT) call.flags |= shm::kSetMtime;
  if (!caller.ActsAsOwner(node)) {
    if (times[0].tv_nsec != UTIME_NOW || times[1].tv_nsec != UTIME_NOW) return Status(EPERM);
    TRY(caller.Check(node, W_OK));
  }
  return Set(attachment, node.node, call);
}

Status DropSetId(Attachment& attachment, NodeId node, const Caller& caller) {
  if (caller.Can(CAP_FSETID)) return {};
  Attributes attributes;
  TRY(attachment.ReadAttributes(node, attributes));
  const uint32_t mode = WithoutSetId(attributes, caller);
  if (mode == attributes.mode) return {};
  return Set(attachment, node, {.flags = shm::kSetMode, .mode = mode & ALLPERMS});
}

Status Truncate(Attachment& attachment, NodeId node, const Caller& caller, uint64_t size_bytes) {
  if (size_bytes > shm::kMaxFileBytes) return Status(EFBIG);
  TRY(DropSetId(attachment, node, caller));
  TRY(attachment.Call(
      {.node = node, .offset_bytes = size_bytes, .call = {.kind = CallKind::kTruncate}}));
  if ((attachment.reader().Watched(node.inode) & IN_MODIFY) == 0) return {};
  (void)attachment.Call({.node = node, .call = {.kind = CallKind::kReport, .mode = IN_MODIFY}});
  return {};
}

}  // namespace evfs::client
