// Which ranges of the address space show files of a mount.
#pragma once

#include "evfs/posix/process/process.h"

namespace evfs::posix {

// kWritable if any part of a shared mapping has ever been.
enum class Sharing : uint8_t { kPrivate, kReadOnly, kWritable };

struct Mapping {
  // `end` is 0 in a free slot.
  shm::Cell<uintptr_t> start{};
  shm::Cell<uintptr_t> end{};
  uint64_t offset_bytes = 0;
  // It has one of the file's mapping counts.
  File* file = nullptr;
  Sharing sharing = Sharing::kPrivate;
};

// All but Overlaps() need Exclusive.
class Mappings {
 public:
  // Takes no lock, so it is exact only for a range that no other thread is changing.
  bool Overlaps(uintptr_t start, size_t bytes) const {
    for (const Mapping& mapping : std::span(slots_, used_)) {
      if (start < mapping.end && mapping.start < start + bytes) return true;
    }
    return false;
  }

  // Visits each mapping in the range, with the file offset and length of the part that is.
  template <typename Visit>
  Status ForEachIn(uintptr_t start, size_t bytes, Visit visit) {
    for (Mapping& mapping : std::span(slots_, used_)) {
      const uintptr_t from = std::max<uintptr_t>(start, mapping.start);
      const uintptr_t to = std::min<uintptr_t>(start + bytes, mapping.end);
      if (from < to) TRY(visit(mapping, mapping.offset_bytes + (from - mapping.start), to - from));
    }
    return {};
  }

  // Whether the changes of any one call fit.
  bool HasRoom() const { return count_ + 3 <= kCapacity; }
  // Takes one of the file's mapping counts.
  void Add(uintptr_t start, size_t bytes, File& file, uint64_t offset_bytes, Sharing sharing);
  void Remove(uintptr_t start, size_t bytes);

 private:
  // What Linux allows a process by default.
  static constexpr uint32_t kCapacity = 65536;

  shm::Cell<uint32_t> used_{};
  uint32_t count_ = 0;
  Mapping slots_[kCapacity];
};

extern constinit Mappings mappings;

}  // namespace evfs::posix
