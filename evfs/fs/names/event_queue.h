#pragma once

#include <sys/inotify.h>

#include <cstring>
#include <deque>
#include <functional>
#include <span>
#include <string>

#include "evfs/base/units.h"

namespace evfs::fs {

// The events of one inotify instance that have not been read.
class EventQueue {
 public:
  struct Event {
    int32_t watch = 0;
    uint32_t mask = 0;
    uint32_t cookie = 0;
    std::string name = {};

    uint32_t name_bytes() const {
      return name.empty() ? 0 : RoundUp(name.size() + 1, sizeof(inotify_event));
    }
    friend bool operator==(const Event&, const Event&) = default;
  };

  // `ring` is called when it stops being empty, and when a Take() leaves some.
  explicit EventQueue(std::function<void()> ring) : ring_(std::move(ring)) {}

  bool empty() const { return events_.empty(); }
  size_t bytes() const {
    size_t total = 0;
    for (const Event& event : events_) total += sizeof(inotify_event) + event.name_bytes();
    return total;
  }

  void Add(Event event) {
    if (events_.size() >= kMaxEvents) event = {-1, IN_Q_OVERFLOW};
    if (!empty() && events_.back() == event) return;
    events_.push_back(std::move(event));
    if (events_.size() == 1) ring_();
  }

  // Moves as many as fit, as read() gives them. Returns their bytes.
  size_t Take(std::span<std::byte> buffer) {
    size_t used = 0;
    for (; !empty(); events_.pop_front()) {
      const Event& event = events_.front();
      const uint32_t name_bytes = event.name_bytes();
      const uint32_t header[] = {static_cast<uint32_t>(event.watch), event.mask, event.cookie,
                                 name_bytes};
      static_assert(sizeof(header) == sizeof(inotify_event));
      std::string record(reinterpret_cast<const char*>(header), sizeof(header));
      record.append(event.name).resize(sizeof(header) + name_bytes);
      if (record.size() > buffer.size() - used) break;
      std::memcpy(&buffer[used], record.data(), record.size());
      used += record.size();
    }
    if (!empty()) ring_();
    return used;
  }

 private:
  // The kernel's default.
  static constexpr size_t kMaxEvents = 16384;

  std::function<void()> ring_;
  std::deque<Event> events_;
};

}  // namespace evfs::fs
