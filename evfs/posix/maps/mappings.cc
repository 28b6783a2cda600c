#include "evfs/posix/maps/mappings.h"

#include "evfs/client/data/pins.h"

namespace evfs::posix {
namespace {

// Its range is about to shrink, or has been cut out of a larger one.
shm::Pin* PinLike(const Mapping& mapping) {
  if (mapping.pin == nullptr) return nullptr;
  return client::TakePin(*mapping.file, mapping.offset_bytes, mapping.bytes());
}

bool Continues(const Mapping& low, const Mapping& high) {
  return low.end == high.start && low.file == high.file &&
         low.offset_bytes + low.bytes() == high.offset_bytes && low.pin == nullptr &&
         high.pin == nullptr && low.stores == high.stores && low.paged == high.paged &&
         low.left_out_of_forks == high.left_out_of_forks && low.advice == high.advice;
}

}  // namespace

constinit Mappings mappings;

Status Mappings::MakeRoom() {
  if (slots_ == nullptr) {
    TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(kCapacity * sizeof(Mapping)));
    slots_ = static_cast<Mapping*>(pages.Release());
  }
  return Status(count_ + 3 <= kCapacity ? 0 : ENOMEM);
}

uint32_t Mappings::Search(uintptr_t address) const {
  return std::ranges::upper_bound(std::span(slots_, kCapacity).last(count_), address, {},
                                  &Mapping::end)
             .base() -
         slots_;
}

[[gnu::hot]] std::optional<Mapping> Mappings::First(uintptr_t start, uintptr_t end) const {
  while (count_ != 0 && start < end) {
    const uint32_t seen = version_.BeginRead();
    const uint32_t index = Search(start);
    const bool found = index != kCapacity && slots_[index].start < end;
    const Mapping mapping = found ? slots_[index] : Mapping();
    if (version_.Unchanged(seen)) {
      return found ? std::optional(mapping.Within(start, end)) : std::nullopt;
    }
    Kernel(SYS_sched_yield);
  }
  return std::nullopt;
}

bool Mappings::AnyPaged(const void* start, size_t bytes) const {
  if (!any_paged()) return false;
  auto at = reinterpret_cast<uintptr_t>(start);
  const uintptr_t end = PagesEnd(at, bytes);
  while (const std::optional<Mapping> part = First(at, end)) {
    if (part->paged) return true;
    at = part->end;
  }
  return false;
}

void Mappings::Add(const Mapping& mapping) {
  const uint32_t index = Search(mapping.start);
  const shm::Version::Change change(version_);
  Mapping* const first = slots_ + kCapacity - count_;
  *std::copy(first, slots_ + index, first - 1) = mapping;
  count_ += 1;
  paged_count_ += mapping.paged;
}

void Mappings::Erase(uint32_t index) {
  const Mapping gone = slots_[index];
  {
    const shm::Version::Change change(version_);
    std::copy_backward(slots_ + kCapacity - count_, slots_ + index, slots_ + index + 1);
    count_ -= 1;
    paged_count_ -= gone.paged;
  }
  client::ReleasePins(gone.pin);
  gone.file->RemoveMapping();
}

void Mappings::Split(uintptr_t address) {
  const uint32_t index = Search(address);
  if (index == kCapacity || slots_[index].start >= address || !slots_[index].file->AddMapping()) {
    return;
  }
  Mapping low = slots_[index].Within(0, address);
  Mapping high = slots_[index].Within(address, UINTPTR_MAX);
  shm::Pin* const old_pin = low.pin;
  low.pin = PinLike(low);
  high.pin = PinLike(high);
  client::ReleasePins(old_pin);
  // The two overlap meanwhile, so a fault always finds one.
  Add(low);
  const shm::Version::Change change(version_);
  slots_[index] = high;
}

std::span<Mapping> Mappings::Isolate(uintptr_t start, uintptr_t end) {
  if (start >= end || count_ == 0) return {};
  Split(start);
  Split(end);
  return {slots_ + Search(start), slots_ + Search(end)};
}

void Mappings::Join(uintptr_t start, uintptr_t end) {
  if (count_ == 0) return;
  const uint32_t last = std::min(Search(end), kCapacity - 1);
  for (uint32_t high = last; high > kCapacity - count_ && slots_[high].start >= start;) {
    if (!Continues(slots_[high - 1], slots_[high])) {
      --high;
      continue;
    }
    {
      const shm::Version::Change change(version_);
      slots_[high].start = slots_[high - 1].start;
      slots_[high].offset_bytes = slots_[high - 1].offset_bytes;
    }
    Erase(high - 1);
  }
}

void Mappings::Replace(const Mapping& mapping) {
  if (!mapping.file->AddMapping()) return;
  const std::span<Mapping> old = Isolate(mapping.start, mapping.end);
  if (old.empty()) return Add(mapping);
  const Mapping last = old.back();
  {
    const shm::Version::Change change(version_);
    old.back() = mapping;
    paged_count_ += mapping.paged - last.paged;
  }
  for (const Mapping& earlier : old.first(old.size() - 1)) Erase(&earlier - slots_);
  client::ReleasePins(last.pin);
  last.file->RemoveMapping();
}

void Mappings::Remove(uintptr_t start, uintptr_t end) {
  const std::span<Mapping> gone = Isolate(start, end);
  for (const Mapping& mapping : gone) Erase(&mapping - slots_);
}

}  // namespace evfs::posix
