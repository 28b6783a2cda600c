#include "evfs/fs/listing.h"

#include <dirent.h>

#include <cstring>

namespace evfs::fs {
namespace {

// Any other position is an entry's own position in the high half, and its EntryRef, which is only
// a hint, in the low half.
constexpr uint64_t kDot = 0;
constexpr uint64_t kDotDot = 1;
constexpr uint64_t kNewest = 2;
constexpr uint64_t kEnd = INT64_MAX;

uint64_t PositionOf(const Tree& tree, EntryRef ref) {
  return ref != 0 ? uint64_t{tree.entry(ref).position} << 32 | ref : kEnd;
}

EntryRef EntryAt(const Tree& tree, uint32_t directory, uint64_t position) {
  if (position >= kEnd) return 0;
  const NameIndex& names = tree.names();
  if (position <= kNewest) return names.Newest(directory);
  const uint32_t wanted = position >> 32;
  auto ref = static_cast<EntryRef>(position);
  if (names.IsNameIn(directory, ref) && tree.entry(ref).position == wanted) return ref;
  ref = names.Newest(directory);
  while (ref != 0 && tree.entry(ref).position > wanted) ref = names.Older(ref);
  return ref;
}

bool Emit(const Tree& tree, std::span<std::byte>& buffer, uint32_t inode, std::string_view name,
          uint64_t next) {
  constexpr size_t kHeaderBytes = offsetof(dirent64, d_name);
  const size_t bytes = RoundUp(kHeaderBytes + name.size() + 1, alignof(dirent64));
  if (bytes > buffer.size()) return false;
  dirent64 header;
  header.d_ino = inode;
  header.d_off = static_cast<off64_t>(next);
  header.d_reclen = bytes;
  header.d_type = IFTODT(tree.inode(inode).mode);
  std::memset(buffer.data(), 0, bytes);
  std::memcpy(buffer.data(), &header, kHeaderBytes);
  std::memcpy(buffer.data() + kHeaderBytes, name.data(), name.size());
  buffer = buffer.subspan(bytes);
  return true;
}

}  // namespace

Result<size_t> List(const Tree& tree, NodeId directory, uint64_t& position,
                    std::span<std::byte> buffer) {
  if (!tree.Exists(directory)) return Status(ENOENT);
  if (!tree.IsDirectory(directory.inode)) return Status(ENOTDIR);
  const shm::Inode& inode = tree.inode(directory.inode);
  if (inode.links == 0) return Status(ENOENT);

  std::span<std::byte> rest = buffer;
  if (position == kDot && Emit(tree, rest, directory.inode, ".", kDotDot)) position = kDotDot;
  if (position == kDotDot && Emit(tree, rest, inode.parent, "..", kNewest)) position = kNewest;
  EntryRef ref = EntryAt(tree, directory.inode, position);
  while (position >= kNewest && ref != 0) {
    const EntryRef next = tree.names().Older(ref);
    const shm::Entry& entry = tree.entry(ref);
    if (!Emit(tree, rest, entry.inode, entry.name(), PositionOf(tree, next))) break;
    position = PositionOf(tree, next);
    ref = next;
  }
  if (rest.size() == buffer.size() && (position < kNewest || ref != 0)) return Status(EINVAL);
  return buffer.size() - rest.size();
}

}  // namespace evfs::fs
