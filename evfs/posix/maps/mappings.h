// Which ranges of the address space show files of a mount.
#pragma once

#include <sys/mman.h>

#include <optional>
#include <span>

#include "evfs/posix/process/process.h"

namespace evfs::posix {

// How the engine finds the stores through a mapping. Once it has been writable, it stays so.
enum class Stores : uint8_t { kPrivate, kNone, kHashed, kWatched };

struct Mapping {
  size_t bytes() const { return end - start; }
  // The part of it that lies within those.
  Mapping Within(uintptr_t from, uintptr_t to) const {
    Mapping part = *this;
    part.start = std::max(start, from);
    part.end = std::min(end, to);
    part.offset_bytes += part.start - start;
    return part;
  }
  // A call on its range of the file.
  client::OutgoingCall MakeCall(shm::CallKind kind, uint32_t flags = 0) const {
    return file->MakeCall({.kind = kind, .flags = flags, .length_bytes = bytes(), .address = start},
                          offset_bytes);
  }

  uintptr_t start = 0;
  uintptr_t end = 0;
  uint64_t offset_bytes = 0;
  // It has one of the file's mapping counts.
  File* file = nullptr;
  // For mlock, if it is paged.
  shm::Pin* pin = nullptr;
  Stores stores = Stores::kPrivate;
  // Its pages are filled when it faults on them. Otherwise they all were at the start.
  bool paged = false;
  // MADV_DONTFORK.
  bool left_out_of_forks = false;
  uint8_t advice = MADV_NORMAL;
};

// The end of the pages that a call names. It is at most UINTPTR_MAX.
inline uintptr_t PagesEnd(uintptr_t start, size_t bytes) {
  return RoundUp(start + std::min(bytes, INT64_MAX - std::min<size_t>(start, INT64_MAX)),
                 kPageBytes);
}

class Mappings {
 public:
  // These four take no lock and call nothing of libc's. They are exact for a range that no other
  // thread is changing.

  bool any_paged() const { return paged_count_ != 0; }
  // The part in [start, end) of the first that has one.
  std::optional<Mapping> First(uintptr_t start, uintptr_t end) const;
  template <typename Visit>
  Status ForEachIn(uintptr_t start, uintptr_t end, Visit visit) const {
    while (const std::optional<Mapping> part = First(start, end)) {
      TRY(visit(*part));
      start = part->end;
    }
    return {};
  }
  bool AnyPaged(const void* start, size_t bytes) const;

  // The rest need Exclusive.

  // ENOMEM unless the changes of any one call fit.
  Status MakeRoom();
  // It takes over the count and the pin. Nothing may be in its range.
  void Add(const Mapping& mapping);
  // The same in place of what is there, with a count of its own. A fault finds one or the other.
  void Replace(const Mapping& mapping);
  void Remove(uintptr_t start, uintptr_t end);
  // Has `change` alter the part in [start, end) of each, but not its range.
  template <typename Change>
  Status Edit(uintptr_t start, uintptr_t end, Change change) {
    Status status;
    for (Mapping& mapping : Isolate(start, end)) {
      const bool was_paged = mapping.paged;
      if (status.ok()) status = change(mapping);
      paged_count_ += mapping.paged - was_paged;
    }
    Join(start, end);
    return status;
  }

 private:
  // What Linux allows a process by default.
  static constexpr uint32_t kCapacity = 65536;

  // The index of the first that ends after the address.
  uint32_t Search(uintptr_t address) const;
  void Erase(uint32_t index);
  void Split(uintptr_t address);
  std::span<Mapping> Isolate(uintptr_t start, uintptr_t end);
  void Join(uintptr_t start, uintptr_t end);

  shm::Version version_{};
  shm::Cell<uint32_t> count_{};
  shm::Cell<uint32_t> paged_count_{};
  // The last `count_`, in order. The kernel gives ever lower addresses, so few have to move.
  // Null until there has been one.
  Mapping* slots_ = nullptr;
};

extern constinit Mappings mappings;

}  // namespace evfs::posix
