// Requests about a node's attributes, and about the volume's.

#include "evfs/client/names/attributes.h"

#include <vector>

#include "evfs/adapters/fuse/mount.h"

namespace evfs::fuse {
namespace {

// The kernel asks about an open file by its number alone. One of an earlier engine must not be
// taken for its like on a later one, and has no path to be looked up again.
Status AsOpenFile(fuse_req_t request, fuse_ino_t number, const Status& failure) {
  Engines& engines = MountOf(request).engines;
  const Attachment* attachment = engines.current();
  const bool earlier = failure.code() == ESTALE && attachment != nullptr &&
                       number != engines.NumberOf(*attachment, Engines::NodeOf(number), true);
  return earlier ? Status(EIO) : failure;
}

Status ReplyAttributes(fuse_req_t request, Node node) {
  const Status read = node.attachment->ReadCurrentAttributes(node.node, node);
  if (!read.ok()) return Status(read.code() == ENOENT ? ESTALE : read.code());
  struct stat about = {};
  client::FillStat(*node.attachment, node, about);
  fuse_reply_attr(request, &about, MountOf(request).cache_seconds());
  return {};
}

void GetAttributes(fuse_req_t request, fuse_ino_t number, fuse_file_info*) {
  Serve(request, [&]() -> Status {
    const Result<Node> node = FindNode(request, number);
    return node.ok() ? ReplyAttributes(request, *node) : AsOpenFile(request, number, node.status());
  });
}

void SetAttributes(fuse_req_t request, fuse_ino_t number, struct stat* wanted, int fields,
                   fuse_file_info*) {
  const auto has = [fields](int field) { return (fields & field) != 0; };
  const auto time = [&](timespec given, int field, int now) {
    return has(now) ? timespec{0, UTIME_NOW} : has(field) ? given : timespec{0, UTIME_OMIT};
  };
  Serve(request, [&]() -> Status {
    const Result<Node> found = FindNodeToChange(request, number);
    if (!found.ok()) return AsOpenFile(request, number, found.status());
    const Node& node = *found;
    Attachment& attachment = *node.attachment;
    const client::Caller caller = CallerOf(request);
    if (has(FUSE_SET_ATTR_SIZE)) {
      TRY(DropSetIdFor(request, attachment, node.node));
      TRY(client::Truncate(attachment, node.node, caller, wanted->st_size));
    }
    // With no field named, it is a chown() that changes only the change time.
    if (has(FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID) || fields == 0) {
      TRY(client::ChangeOwner(attachment, node, caller,
                              has(FUSE_SET_ATTR_UID) ? wanted->st_uid : -1,
                              has(FUSE_SET_ATTR_GID) ? wanted->st_gid : -1));
    }
    if (has(FUSE_SET_ATTR_MODE)) TRY(client::ChangeMode(attachment, node, caller, wanted->st_mode));
    if (has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) {
      const timespec times[] = {
          time(wanted->st_atim, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW),
          time(wanted->st_mtim, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW)};
      TRY(client::ChangeTimes(attachment, node, caller, times));
    }
    return ReplyAttributes(request, node);
  });
}

void StatVolume(fuse_req_t request, fuse_ino_t) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const Node root, FindNode(request, FUSE_ROOT_ID));
    struct statvfs about = {};
    TRY(client::StatVolume(*root.attachment, about));
    fuse_reply_statfs(request, &about);
    return {};
  });
}

// Replies with what `fetch` puts in a buffer, or with its size if `bytes` is 0.
template <typename Fetch>
void ReplyText(fuse_req_t request, fuse_ino_t number, size_t bytes, Fetch fetch) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const Node node, FindNode(request, number));
    std::vector<char> text(bytes);
    TRY_ASSIGN(const long length, fetch(node, text));
    bytes == 0 ? fuse_reply_xattr(request, length) : fuse_reply_buf(request, text.data(), length);
    return {};
  });
}

void GetXattr(fuse_req_t request, fuse_ino_t number, const char* name, size_t bytes) {
  ReplyText(request, number, bytes, [&](const Node& node, std::span<char> value) {
    return client::GetXattr(*node.attachment, node, CallerOf(request), name, value);
  });
}

void ListXattrs(fuse_req_t request, fuse_ino_t number, size_t bytes) {
  ReplyText(request, number, bytes, [&](const Node& node, std::span<char> list) {
    return client::ListXattrs(*node.attachment, node, CallerOf(request), list);
  });
}

void SetXattr(fuse_req_t request, fuse_ino_t number, const char* name, const char* value,
              size_t bytes, int flags) {
  Answer(request, [&]() -> Status {
    TRY_ASSIGN(const Node node, FindNodeToChange(request, number));
    return client::SetXattr(*node.attachment, node, CallerOf(request), name, {value, bytes}, flags);
  });
}

void RemoveXattr(fuse_req_t request, fuse_ino_t number, const char* name) {
  Answer(request, [&]() -> Status {
    TRY_ASSIGN(const Node node, FindNodeToChange(request, number));
    return client::RemoveXattr(*node.attachment, node, CallerOf(request), name);
  });
}

}  // namespace

client::Caller CallerOf(fuse_req_t request) {
  const fuse_ctx& context = *fuse_req_ctx(request);
  // The kernel leaves it to the file system to hide trusted attributes from a list.
  const uint32_t withheld = context.uid != 0 ? 1 << CAP_SYS_ADMIN : 0;
  return client::Caller::Of(context.uid, context.gid, ~withheld);
}

Status DropSetIdFor(fuse_req_t request, Attachment& attachment, shm::NodeId node) {
  const fuse_ctx& writer = *fuse_req_ctx(request);
  if (writer.uid == 0) return {};
  return client::DropSetId(attachment, node, client::Caller::Of(writer.uid, writer.gid, 0));
}

Result<Node> FindNode(fuse_req_t request, fuse_ino_t number) {
  Node node;
  Engines& engines = MountOf(request).engines;
  TRY_ASSIGN(node.attachment, engines.Attach());
  const Status read = node.attachment->ReadAttributes(Engines::NodeOf(number), node);
  if (!read.ok()) return Status(read.code() == ENOENT ? ESTALE : read.code());
  if (engines.NumberOf(*node.attachment, node.node, S_ISREG(node.mode)) != number) {
    return Status(ESTALE);
  }
  return node;
}

Result<Node> FindNodeToChange(fuse_req_t request, fuse_ino_t number) {
  TRY_ASSIGN(const Node node, FindNode(request, number));
  TRY(MountOf(request).engines.MayChange(*node.attachment, fuse_req_ctx(request)->pid));
  return node;
}

void AddAttributeHandlers(fuse_lowlevel_ops& handlers) {
  handlers.getattr = GetAttributes;
  handlers.setattr = SetAttributes;
  handlers.statfs = StatVolume;
  handlers.getxattr = GetXattr;
  handlers.listxattr = ListXattrs;
  handlers.setxattr = SetXattr;
  handlers.removexattr = RemoveXattr;
}

}  // namespace evfs::fuse
