#include "evfs/client/names/walk.h"

#include <sys/stat.h>

#include "evfs/client/session/meter.h"

namespace evfs::client {
namespace {

// False once the view is to be believed.
[[gnu::noinline]] Result<bool> FindPredicted(Attachment& attachment, NodeId directory,
                                             std::string_view name, Attributes& child) {
  const auto own =
      attachment.TakeQueuePair(QueuePairUse::kQuick)->predictor().Find(directory, name);
  if (!own) {
    if (attachment.reader().IsPredicted(directory, name)) TRY(attachment.AwaitNames());
    return false;
  }
  if (own->node.inode == 0) return Status(ENOENT);
  // Another thread may have removed it since.
  if (!attachment.ReadAppliedAttributes(own->node, child).ok()) return false;
  child.mode = own->mode;
  child.uid = own->uid;
  child.gid = own->gid;
  child.links = std::max(child.links, 1U);
  return true;
}

Status FindChild(Attachment& attachment, NodeId directory, std::string_view name,
                 Attributes& child) {
  if (name.size() > shm::kMaxNameBytes) return Status(ENAMETOOLONG);
  if (attachment.reader().IsPredicted(directory, name)) {
    TRY_ASSIGN(const bool found, FindPredicted(attachment, directory, name, child));
    if (found) return {};
  }
  while (true) {
    NodeId node;
    TRY(attachment.Lookup(directory, name, node));
    // If the inode has gone since, the name may have been given to another.
    Status read = attachment.ReadAppliedAttributes(node, child);
    if (read.code() != ENOENT) return read;
  }
}

// Of a symlink or a directory. A directory may be renamed meanwhile.
[[gnu::noinline]] Status PrependOwnText(const Attachment& attachment, NodeId node,
                                        PathCursor& cursor) {
  size_t expected = 0;
  while (true) {
    TRY_ASSIGN(char* room, cursor.Extend(expected));
    size_t length = 0;
    TRY(attachment.OwnText(node, {room, expected}, length));
    if (length == expected) return {};
    cursor.set_rest(cursor.rest().substr(expected));
    expected = length;
  }
}

}  // namespace

Result<char*> PathCursor::Extend(size_t bytes) {
  if (bytes + rest_.size() >= PathBuffer::kBytes) return Status(ENAMETOOLONG);
  TRY_ASSIGN(char* buffer, buffer_.Get());
  char* end = buffer + PathBuffer::kBytes - 1;
  if (rest_.end() != end && !rest_.empty()) {
    std::memmove(end - rest_.size(), rest_.data(), rest_.size());
  }
  *end = '\0';
  char* start = end - rest_.size() - bytes;
  rest_ = {start, end};
  return start;
}

[[gnu::noinline]] Status PathCursor::Prepend(std::string_view text) {
  TRY_ASSIGN(char* room, Extend(text.size()));
  text.copy(room, text.size());
  return {};
}

Result<Walked> Walk(Attachment& attachment, NodeId start, const Caller& caller, PathCursor& cursor,
                    Ending ending, PathEnd& path_end) {
  const Meter meter(attachment.session().activity, shm::Operation::kLookup);
  path_end.attachment = &attachment;
  path_end.last = PathEnd::kStart;
  TRY(attachment.ReadAttributes(start, path_end.target));
  std::string_view rest = cursor.rest();
  path_end.slash = !rest.empty();
  while (!(path_end.name = TakeComponent(rest)).empty()) {
    if (!S_ISDIR(path_end.target.mode)) return Status(ENOTDIR);
    TRY(caller.Check(path_end.target, X_OK));
    const bool last = OnlySlashes(rest);
    path_end.slash = !rest.empty();
    if (path_end.name == ".") {
      path_end.last = PathEnd::kDot;
    } else if (path_end.name == "..") {
      path_end.last = PathEnd::kDotDot;
      cursor.set_rest(rest);
      if (path_end.target.node == cursor.root()) return Walked::kAboveRoot;
      NodeId parent;
      TRY(attachment.Parent(path_end.target.node, parent));
      // A directory on the way has been moved out.
      if (cursor.root() != shm::kRoot && !IsWithin(attachment, parent, cursor.root()))
        return Status(EAGAIN);
      TRY(attachment.ReadAppliedAttributes(parent, path_end.target));
    } else {
      path_end.last = PathEnd::kName;
      path_end.parent = path_end.target;
      if (last && (ending == Ending::kStay || ending == Ending::kFollowUnlessSlash)) {
        attachment.reader().PrefetchClaim(path_end.parent.node, path_end.name);
      }
      path_end.error =
          FindChild(attachment, path_end.parent.node, path_end.name, path_end.target).code();
      if (path_end.error != 0 && (!last || path_end.error == EIO)) return Status(path_end.error);
      if (path_end.error == 0 && S_ISLNK(path_end.target.mode) &&
          (!last || Follows(ending, path_end.slash))) {
        TRY(cursor.CountLink());
        cursor.set_rest(rest);
        TRY(PrependOwnText(attachment, path_end.target.node, cursor));
        rest = cursor.rest();
        if (rest.starts_with('/')) return Walked::kAbsolute;
        path_end.target = path_end.parent;
        continue;
      }
    }
    if (last) break;
  }
  return Walked::kArrived;
}

bool IsWithin(const Attachment& attachment, NodeId directory, NodeId ancestor) {
  while (directory != ancestor) {
    if (directory == shm::kRoot || !attachment.Parent(directory, directory).ok()) return false;
  }
  return true;
}

Status PrependPathOf(Attachment& attachment, NodeId node, uint32_t home, PathCursor& cursor) {
  Attributes attributes;
  TRY(attachment.ReadAttributes(node, attributes));
  if (attributes.links == 0) return Status(ENOENT);
  if (!S_ISDIR(attributes.mode)) {
    std::array<char, shm::kMaxNameBytes> name;
    size_t length = 0;
    if (!attachment.reader().FindName(node, home, node, name, length)) return Status(ENOENT);
    TRY(cursor.Prepend({name.data(), length}));
    TRY(cursor.Prepend("/"));
  }
  while (node != shm::kRoot) {
    TRY(PrependOwnText(attachment, node, cursor));
    TRY(cursor.Prepend("/"));
    TRY(attachment.Parent(node, node));
  }
  return {};
}

}  // namespace evfs::client
