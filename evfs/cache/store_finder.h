#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/cache/page_hash.h"

namespace evfs {

// Finds the pages of one memfd that programs have stored to. A page is a *suspect* until it has
// been compared with its hash. A process's page tables clear most pages without that. They count
// only while they can be shown to be there, so whatever happens to the process, no store is missed.
class StoreFinder {
 public:
  // A session's /proc/PID/pagemap, or -1.
  using PageTablesOf = std::function<int(uint64_t session)>;

  // Whether a program could store to the memfd, or has done so unnoticed.
  bool any() const { return has_writers() || !suspects_.empty(); }
  bool has_writers() const { return !watches_.empty() || !unwatched_.empty(); }
  bool MayBeIn(Range range) const;
  // Whether Collect() will make suspects of pages that nobody has touched.
  bool guesses() const { return !unwatched_.empty() || blind_; }

  // Any program may store to `range`, until ForgetWriters().
  void AddUnwatched(Range range) { unwatched_.Add(range); }
  // A session's process may, at `address`. It replaces what was watched there.
  void Watch(uint64_t session, uint64_t address, Range range);
  // What has not been collected from these addresses becomes suspect.
  void Unwatch(uint64_t session, Range addresses, const RangeSet& present, int page_tables);
  void ForgetWriters();

  // Makes suspects of the pages in `range` that may have been stored to since the last time. With
  // no `page_tables`, that is all that could be.
  void Collect(Range range, const RangeSet& present, const PageTablesOf& page_tables);
  RangeSet& suspects() { return suspects_; }

  // Whether a page holds other bytes than when it was last remembered. Nothing if it has not
  // been since a change was passed on to it.
  std::optional<bool> Changed(uint32_t page, std::span<const std::byte> bytes) const;
  void Remember(uint32_t page, std::span<const std::byte> bytes);
  void Forget(Range range);
  // The same for pages that are no longer `present`.
  void NoteGone(Range range, const RangeSet& present);

 private:
  struct Watched {
    Range addresses() const { return {address, address + range.size()}; }

    uint64_t session;
    uint64_t address;
    Range range;
    // Where its pages are write-protected until they are stored to.
    RangeSet armed = {};
  };

  bool CollectFrom(Watched& watched, Range range, const RangeSet& present, int page_tables);

  RangeSet unwatched_;
  std::vector<Watched> watches_;
  RangeSet suspects_;
  std::map<uint32_t, PageHash> hashes_;
  bool blind_ = false;
};

}  // namespace evfs
