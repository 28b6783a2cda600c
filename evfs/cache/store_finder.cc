#include "evfs/cache/store_finder.h"

#include <algorithm>
#include <array>

#include "evfs/base/units.h"
#include "evfs/base/userfault.h"

namespace evfs {
namespace {

// What one page table maps. Protecting a page makes the kernel allocate its table, so only the
// blocks that have pages are protected.
constexpr uint64_t kBlockBytes = kHugePageBytes;

Range WholeBlocks(Range range) {
  return {RoundDown(range.begin, kBlockBytes), RoundUp(range.end, kBlockBytes)};
}

bool Protect(int page_tables, Range addresses) {
  PagemapScan scan{.flags = PagemapScan::kProtect | PagemapScan::kOnlyIfTracked,
                   .start = addresses.begin,
                   .end = addresses.end};
  return ioctl(page_tables, kPagemapScan, &scan) == 0;
}

// Protects them again too.
template <typename Visit>
bool ForEachWritten(int page_tables, Range addresses, Visit visit) {
  std::array<PagemapScan::Found, 256> found{};
  // With these very masks the kernel takes a shortcut, at a third of the cost.
  PagemapScan scan{.flags = PagemapScan::kProtect | PagemapScan::kOnlyIfTracked,
                   .start = addresses.begin,
                   .end = addresses.end,
                   .found = found.data(),
                   .max_found = found.size(),
                   .all_of = PagemapScan::kWritten,
                   .reported = PagemapScan::kWritten};
  for (; scan.start < scan.end; scan.start = scan.walk_end) {
    const int count = ioctl(page_tables, kPagemapScan, &scan);
    if (count < 0) return false;
    for (const auto& run : std::span(found).first(count)) visit(Range{run.start, run.end});
  }
  return true;
}

// A scan of a process that has died, or of what it has unmapped, finds no store and no fault.
bool IsTracked(int page_tables, uint64_t address) {
  PagemapScan::Found found{};
  PagemapScan scan{.start = address,
                   .end = address + kPageBytes,
                   .found = &found,
                   .max_found = 1,
                   .all_of = PagemapScan::kTracked,
                   .reported = PagemapScan::kTracked};
  return ioctl(page_tables, kPagemapScan, &scan) == 1;
}

}  // namespace

bool StoreFinder::MayBeIn(Range range) const {
  return unwatched_.First(range) || suspects_.First(range) ||
         std::ranges::any_of(
             watches_, [range](const Watched& watched) { return Overlap(watched.range, range); });
}

void StoreFinder::Watch(uint64_t session, uint64_t address, Range range) {
  Unwatch(session, {address, address + range.size()}, {}, -1);
  watches_.push_back({session, address, range});
}

void StoreFinder::Unwatch(uint64_t session, Range addresses, const RangeSet& present,
                          int page_tables) {
  std::vector<Watched> rest;
  std::erase_if(watches_, [&](Watched& watched) {
    const Range gone = Intersection(watched.addresses(), addresses);
    if (watched.session != session || gone.size() == 0) return false;
    const uint64_t begin = watched.range.begin + (gone.begin - watched.address);
    const Range range{begin, begin + gone.size()};
    if (!CollectFrom(watched, range, present, page_tables)) suspects_.Add(range);
    if (range.begin != watched.range.begin) {
      rest.push_back({session, watched.address, {watched.range.begin, range.begin}, watched.armed});
    }
    if (range.end != watched.range.end) {
      rest.push_back({session, gone.end, {range.end, watched.range.end}, watched.armed});
    }
    return true;
  });
  watches_.insert(watches_.end(), rest.begin(), rest.end());
}

void StoreFinder::ForgetWriters() {
  Collect(kEverything, {}, nullptr);
  watches_.clear();
  unwatched_ = {};
}

// False if the page tables cannot tell.
bool StoreFinder::CollectFrom(Watched& watched, Range range, const RangeSet& present,
                              int page_tables) {
  if (page_tables < 0) return false;
  // Adding and subtracting it may wrap.
  const uint64_t shift = watched.address - watched.range.begin;
  const auto suspect = [&](Range addresses) {
    for (const Range& part : present.Within({addresses.begin - shift, addresses.end - shift})) {
      suspects_.Add(part);
    }
  };
  for (const Range& armed : watched.armed.Within(range)) {
    if (!ForEachWritten(page_tables, {armed.begin + shift, armed.end + shift}, suspect)) {
      return false;
    }
  }
  for (Range left : watched.armed.Missing(range)) {
    while (const std::optional<Range> part = present.First(left)) {
      const Range blocks = Intersection(WholeBlocks(*part), left);
      const Range addresses{blocks.begin + shift, blocks.end + shift};
      if (!Protect(page_tables, addresses)) return false;
      watched.armed.Add(blocks);
      suspect(addresses);
      left.begin = blocks.end;
    }
  }
  return IsTracked(page_tables, range.begin + shift);
}

void StoreFinder::Collect(Range range, const RangeSet& present, const PageTablesOf& page_tables) {
  for (const Range& part : unwatched_.Within(range)) suspects_.Add(part);
  blind_ = false;
  for (Watched& watched : watches_) {
    const Range part = Intersection(watched.range, range);
    if (part.size() == 0 ||
        CollectFrom(watched, part, present, page_tables ? page_tables(watched.session) : -1)) {
      continue;
    }
    suspects_.Add(part);
    blind_ = true;
  }
}

std::optional<bool> StoreFinder::Changed(uint32_t page, std::span<const std::byte> bytes) const {
  const auto found = hashes_.find(page);
  if (found == hashes_.end()) return std::nullopt;
  return found->second != HashPage(bytes);
}

void StoreFinder::Remember(uint32_t page, std::span<const std::byte> bytes) {
  hashes_[page] = HashPage(bytes);
}

void StoreFinder::Forget(Range range) {
  hashes_.erase(hashes_.lower_bound(range.begin / kPageBytes),
                hashes_.upper_bound(std::min<uint64_t>((range.end - 1) / kPageBytes, UINT32_MAX)));
}

void StoreFinder::NoteGone(Range range, const RangeSet& present) {
  Forget(range);
  if (watches_.empty()) return;
  for (const Range& empty : present.Missing(WholeBlocks(range))) {
    const Range blocks{RoundUp(empty.begin, kBlockBytes), RoundDown(empty.end, kBlockBytes)};
    if (blocks.begin >= blocks.end) continue;
    for (Watched& watched : watches_) watched.armed.Remove(blocks);
  }
}

}  // namespace evfs
