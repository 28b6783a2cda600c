#include "evfs/client/walk.h"

#include <sys/stat.h>

#include "evfs/client/meter.h"

namespace evfs::client {
namespace {

Status FindChild(const Attachment& attachment, NodeId directory, std::string_view name,
                 Attributes& child) {
  if (name.size() > shm::kMaxNameBytes) return Status(ENAMETOOLONG);
  while (true) {
    NodeId node;
    TRY(attachment.Lookup(directory, name, node));
    // If the inode has gone since, the name may have been given to another.
    if (Status read = attachment.ReadAttributes(node, child); read.code() != ENOENT) return read;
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
                    Ending ending, Place& place) {
  const Meter meter(attachment.session().activity, shm::Operation::kLookup);
  place.attachment = &attachment;
  place.last = Place::kStart;
  TRY(attachment.ReadAttributes(start, place.target));
  std::string_view rest = cursor.rest();
  place.slash = !rest.empty();
  while (!(place.name = TakeComponent(rest)).empty()) {
    if (!S_ISDIR(place.target.mode)) return Status(ENOTDIR);
    TRY(caller.Check(place.target, X_OK));
    const bool last = OnlySlashes(rest);
    place.slash = !rest.empty();
    if (place.name == ".") {
      place.last = Place::kDot;
    } else if (place.name == "..") {
      place.last = Place::kDotDot;
      cursor.set_rest(rest);
      if (place.target.node == shm::kRoot) return Walked::kAboveRoot;
      NodeId parent;
      TRY(attachment.Parent(place.target.node, parent));
      TRY(attachment.ReadAttributes(parent, place.target));
    } else {
      place.last = Place::kName;
      place.parent = place.target;
      place.error = FindChild(attachment, place.parent.node, place.name, place.target).code();
      if (place.error != 0 && (!last || place.error == EIO)) return Status(place.error);
      if (place.error == 0 && S_ISLNK(place.target.mode) &&
          (!last || Follows(ending, place.slash))) {
        TRY(cursor.CountLink());
        cursor.set_rest(rest);
        TRY(PrependOwnText(attachment, place.target.node, cursor));
        rest = cursor.rest();
        if (rest.starts_with('/')) return Walked::kAbsolute;
        place.target = place.parent;
        continue;
      }
    }
    if (last) break;
  }
  return Walked::kArrived;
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
