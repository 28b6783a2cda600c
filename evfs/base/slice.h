#pragma once

#include <coroutine>
#include <cstdint>

#include "evfs/base/task.h"

namespace evfs {

// Cuts a chore into slices, between which its poller serves others: `co_await slice.Spend(n)` for
// each n items. An item is a page, a record or a file: work of about 100 ns.
class Slice {
 public:
  static constexpr uint64_t kUsualItems = 1024;
  // In a slice. The simulation lowers it, to at least 2, so that small volumes have many slices
  // too.
  static inline constinit uint64_t max_items = kUsualItems;

  struct Pause : LaterTurn {
    bool await_ready() const { return !due; }
    bool due = false;
  };

  [[nodiscard]] Pause Spend(uint64_t items = 1) {
    Count(items);
    spent_ += items;
    Pause pause;
    pause.due = spent_ >= max_items;
    if (pause.due) spent_ = 0;
    return pause;
  }

  // The items that this thread's chores have dealt with, sliced or not. The simulation bounds how
  // far one turn advances it.
  static uint64_t total() { return Total(); }
  static void Count(uint64_t items) { Total() += items; }

 private:
  static uint64_t& Total() {
    static constinit thread_local uint64_t items = 0;
    return items;
  }

  uint64_t spent_ = 0;
};

}  // namespace evfs
