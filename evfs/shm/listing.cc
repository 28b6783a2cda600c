#include "evfs/shm/listing.h"

#include <dirent.h>

#include <cstring>
#include <utility>

namespace evfs::shm {
namespace {

// Any other position is an entry's own position in the high half, and its EntryRef, which is only
// a hint, in the low half.
constexpr uint64_t kDot = 0;
constexpr uint64_t kDotDot = 1;
constexpr uint64_t kNewest = 2;
constexpr uint64_t kEnd = INT64_MAX;

class Lister {
 public:
  Lister(const View& view, uint32_t directory, std::span<std::byte> buffer)
      : view_(view),
        directory_(directory),
        oldest_(Checked(view.inode(directory).first_child)),
        rest_(buffer) {}

  // False if there are more records than fit.
  bool Run(uint64_t& position) {
    if (position == kDot && Emit(directory_, ".", kDotDot)) position = kDotDot;
    if (position == kDotDot && Emit(view_.inode(directory_).parent, "..", kNewest)) {
      position = kNewest;
    }
    if (position < kNewest) return false;
    for (EntryRef ref = EntryAt(position); ref != 0;) {
      const Entry& entry = view_.entry(ref);
      ref = Older(ref);
      const uint64_t next = ref != 0 ? uint64_t{view_.entry(ref).position} << 32 | ref : kEnd;
      if (!Emit(entry.inode, entry.name(), next)) return false;
      position = next;
    }
    return true;
  }

  size_t room_bytes() const { return rest_.size(); }

 private:
  EntryRef Checked(EntryRef ref) const { return ref < view_.geometry().entry_units ? ref : 0; }
  EntryRef Older(EntryRef ref) const {
    return ref != oldest_ ? Checked(view_.entry(ref).previous_sibling) : 0;
  }

  EntryRef EntryAt(uint64_t position) const {
    if (position >= kEnd || oldest_ == 0) return 0;
    EntryRef ref = Checked(view_.entry(oldest_).previous_sibling);
    if (position == kNewest) return ref;
    const uint32_t wanted = position >> 32;
    // Only a real entry is in the index; the middle of some name could look like one.
    if (const EntryRef hint = Checked(static_cast<EntryRef>(position));
        hint != 0 && view_.entry(hint).position == wanted &&
        view_.FindEntry(directory_, view_.entry(hint).name().substr(0, kMaxNameBytes)) == hint) {
      return hint;
    }
    for (uint32_t above = UINT32_MAX; ref != 0; ref = Older(ref)) {
      const uint32_t own = view_.entry(ref).position;
      if (own <= wanted || own >= std::exchange(above, own)) break;
    }
    return ref;
  }

  bool Emit(uint32_t inode, std::string_view name, uint64_t next) {
    constexpr size_t kHeaderBytes = offsetof(dirent64, d_name);
    constexpr size_t kWordBytes = alignof(dirent64);
    const size_t bytes = RoundUp(kHeaderBytes + name.size() + 1, kWordBytes);
    if (bytes > rest_.size() || name.size() > kMaxNameBytes ||
        inode >= view_.geometry().max_inodes) {
      return false;
    }
    dirent64 header;
    header.d_ino = inode;
    header.d_off = static_cast<off64_t>(next);
    header.d_reclen = bytes;
    header.d_type = IFTODT(view_.inode(inode).mode);
    std::memset(rest_.data() + bytes - kWordBytes, 0, kWordBytes);
    std::memcpy(rest_.data(), &header, kHeaderBytes);
    std::memcpy(rest_.data() + kHeaderBytes, name.data(), name.size());
    rest_ = rest_.subspan(bytes);
    return true;
  }

  const View& view_;
  uint32_t directory_;
  EntryRef oldest_;
  std::span<std::byte> rest_;
};

}  // namespace

std::optional<size_t> ListDirectory(const View& view, uint32_t directory, uint64_t& position,
                                    std::span<std::byte> buffer) {
  Lister lister(view, directory, buffer);
  const bool whole = lister.Run(position);
  const size_t bytes = buffer.size() - lister.room_bytes();
  return bytes != 0 || whole ? std::optional(bytes) : std::nullopt;
}

}  // namespace evfs::shm
