#pragma once

#include <cstdint>

namespace evfs {

// What an engine has done since it started. Owning poller only.
struct Counters {
  uint64_t writes = 0;
  uint64_t calls = 0;
  uint64_t chained_events = 0;
  uint64_t cache_full_waits = 0;
  uint64_t pages_filled = 0;
  uint64_t pages_read_ahead = 0;
  uint64_t pages_written_back = 0;
  uint64_t pages_evicted = 0;
  uint64_t direct_pages = 0;
  uint64_t bounced_pages = 0;
  uint64_t commits = 0;
  uint64_t checkpoints = 0;
  uint64_t sleeps = 0;

  template <typename Visit>
  void ForEach(Visit visit) const {
    visit("writes", writes);
    visit("calls", calls);
    visit("chained_events", chained_events);
    visit("cache_full_waits", cache_full_waits);
    visit("pages_filled", pages_filled);
    visit("pages_read_ahead", pages_read_ahead);
    visit("pages_written_back", pages_written_back);
    visit("pages_evicted", pages_evicted);
    visit("direct_pages", direct_pages);
    visit("bounced_pages", bounced_pages);
    visit("commits", commits);
    visit("checkpoints", checkpoints);
    visit("sleeps", sleeps);
  }
};

}  // namespace evfs
