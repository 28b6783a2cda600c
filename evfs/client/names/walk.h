// Following a path inside one volume, from shared memory.
#pragma once

#include <string_view>

#include "evfs/client/names/caller.h"
#include "evfs/client/runtime/path_buffer.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {

// What is left of a path. It is always followed by a terminator.
class PathCursor {
 public:
  PathCursor() = default;
  explicit PathCursor(std::string_view path) : rest_(path) {}

  std::string_view rest() const { return rest_; }
  // `rest` is the end of the present one, or of a string that outlives this.
  void set_rest(std::string_view rest) { rest_ = rest; }
  void Restart(std::string_view path) {
    rest_ = path;
    links_ = 0;
    root_ = shm::kRoot;
  }
  // Puts `bytes` in front of the rest, for the caller to fill. Earlier views of the path end here.
  Result<char*> Extend(size_t bytes);
  Status Prepend(std::string_view text);
  // ELOOP after as many symlinks as Linux follows.
  Status CountLink() { return ++links_ <= kMaxLinks ? Status() : Status(ELOOP); }
  void ForbidLinks() { links_ = kMaxLinks; }
  // The directory above which a walk does not go.
  NodeId root() const { return root_; }
  void set_root(NodeId root) { root_ = root; }

 private:
  static constexpr int kMaxLinks = 40;

  std::string_view rest_;
  int links_ = 0;
  NodeId root_ = shm::kRoot;
  PathBuffer buffer_;
};

// Removes the next component from `path`, with the slashes before it. Empty if there is none.
inline std::string_view TakeComponent(std::string_view& path) {
  const char* at = path.begin();
  while (at != path.end() && *at == '/') ++at;
  const char* start = at;
  while (at != path.end() && *at != '/') ++at;
  path = {at, path.end()};
  return {start, at};
}

inline bool OnlySlashes(std::string_view path) {
  return path.find_first_not_of('/') == std::string_view::npos;
}

// What to do with a symlink that ends the path.
enum class Ending : uint8_t {
  kFollow,
  // As lstat(): only if a slash comes after it.
  kFollowIfSlash,
  // As open() with O_CREAT: only if none does.
  kFollowUnlessSlash,
  // As unlink().
  kStay,
};

inline bool Follows(Ending ending, bool slash) {
  return ending == Ending::kFollow ||
         ending == (slash ? Ending::kFollowIfSlash : Ending::kFollowUnlessSlash);
}

// Where a path leads. Only `error`, `attachment` and `target` are set unless `last` is kName.
struct PathEnd {
  // kStart: no component was left, as for the root or a descriptor.
  enum Last : uint8_t { kName, kDot, kDotDot, kStart };

  // The failure of a call that needs something to be there.
  Status Exists() const {
    if (error != 0) return Status(error);
    return slash && !S_ISDIR(target.mode) ? Status(ENOTDIR) : Status();
  }

  Attachment* attachment = nullptr;
  Last last = kStart;
  // Whether a slash came after the name.
  bool slash = false;
  // Of looking up the name: 0 if `target` is valid.
  int error = 0;
  // It lasts as long as the cursor.
  std::string_view name;
  Attributes parent;
  Attributes target;
};

enum class Walked : uint8_t {
  kArrived,
  // The cursor holds what comes after a ".." of the root.
  kAboveRoot,
  // The cursor holds an absolute path, from a symlink.
  kAbsolute,
};

// Slashes at the start of the path mean nothing here.
Result<Walked> Walk(Attachment& attachment, NodeId start, const Caller& caller, PathCursor& cursor,
                    Ending ending, PathEnd& path_end);

bool IsWithin(const Attachment& attachment, NodeId directory, NodeId ancestor);

// Puts the node's path from the root in front of the cursor: "/a/b", or nothing for the root.
// `home` is the inode of the directory to look in first. ENOENT if it has no name.
Status PrependPathOf(Attachment& attachment, NodeId node, uint32_t home, PathCursor& cursor);

}  // namespace evfs::client
