#pragma once

#include <cstdint>

namespace evfs {

// What a poller, or all of an engine, has done since it started.
struct Counters {
  uint64_t writes = 0;
  uint64_t calls = 0;
  uint64_t predictions = 0;
  uint64_t chained_events = 0;
  uint64_t cache_full_waits = 0;
  uint64_t pages_filled = 0;
  uint64_t pages_read_ahead = 0;
  uint64_t pages_written_back = 0;
  uint64_t pages_evicted = 0;
  uint64_t pages_moved = 0;
  uint64_t page_faults = 0;
  uint64_t direct_pages = 0;
  uint64_t bounced_pages = 0;
  uint64_t commits = 0;
  uint64_t checkpoints = 0;
  uint64_t snapshots = 0;
  uint64_t sleeps = 0;
  uint64_t no_space_errors = 0;
  uint64_t failed_write_backs = 0;
  uint64_t recoveries = 0;

  // Visits the name and the member of each.
  template <typename Visit>
  static void ForEach(Visit visit) {
    visit("writes", &Counters::writes);
    visit("calls", &Counters::calls);
    visit("predictions", &Counters::predictions);
    visit("chained_events", &Counters::chained_events);
    visit("cache_full_waits", &Counters::cache_full_waits);
    visit("pages_filled", &Counters::pages_filled);
    visit("pages_read_ahead", &Counters::pages_read_ahead);
    visit("pages_written_back", &Counters::pages_written_back);
    visit("pages_evicted", &Counters::pages_evicted);
    visit("pages_moved", &Counters::pages_moved);
    visit("page_faults", &Counters::page_faults);
    visit("direct_pages", &Counters::direct_pages);
    visit("bounced_pages", &Counters::bounced_pages);
    visit("commits", &Counters::commits);
    visit("checkpoints", &Counters::checkpoints);
    visit("snapshots", &Counters::snapshots);
    visit("sleeps", &Counters::sleeps);
    visit("no_space_errors", &Counters::no_space_errors);
    visit("failed_write_backs", &Counters::failed_write_backs);
    visit("recoveries", &Counters::recoveries);
  }

  void operator+=(const Counters& other) {
    ForEach(
        [&](const char* /*name*/, uint64_t Counters::* count) { this->*count += other.*count; });
  }
};

}  // namespace evfs
