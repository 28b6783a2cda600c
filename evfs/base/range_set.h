#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace evfs {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

inline constexpr Range kEverything{0, UINT64_MAX};

inline bool Overlap(Range one, Range other) {
  return one.begin < other.end && other.begin < one.end;
}
// It is empty if they do not overlap.
inline Range Intersection(Range one, Range other) {
  const uint64_t begin = std::max(one.begin, other.begin);
  return {begin, std::max(begin, std::min(one.end, other.end))};
}

// A set of numbers, kept as ranges.
class RangeSet {
 public:
  bool empty() const { return ends_.empty(); }

  void Add(Range range) {
    if (range.begin >= range.end) return;
    auto it = ends_.upper_bound(range.begin);
    if (it == ends_.begin() || std::prev(it)->second < range.begin) {
      it = std::next(ends_.emplace_hint(it, range.begin, range.end));
    }
    uint64_t& end = std::prev(it)->second;
    for (end = std::max(end, range.end); it != ends_.end() && it->first <= end;) {
      end = std::max(end, it->second);
      it = ends_.erase(it);
    }
  }

  void Remove(Range range) {
    while (const std::optional<Range> part = First(range)) {
      const auto it = std::prev(ends_.upper_bound(part->begin));
      if (it->second > part->end) ends_.emplace(part->end, it->second);
      it->second = part->begin;
      if (it->first == it->second) ends_.erase(it);
    }
  }

  // The first part of `range` that is in the set.
  std::optional<Range> First(Range range) const {
    auto it = ends_.upper_bound(range.begin);
    if (it != ends_.begin() && std::prev(it)->second > range.begin) --it;
    if (it == ends_.end()) return std::nullopt;
    const Range part = Intersection(range, {it->first, it->second});
    return part.size() != 0 ? std::optional(part) : std::nullopt;
  }

  // The parts of `range` that are in the set, in order.
  std::vector<Range> Within(Range range) const {
    std::vector<Range> parts;
    auto it = ends_.upper_bound(range.begin);
    if (it != ends_.begin()) --it;
    for (; it != ends_.end() && it->first < range.end; ++it) {
      const Range part{std::max(range.begin, it->first), std::min(range.end, it->second)};
      if (part.begin < part.end) parts.push_back(part);
    }
    return parts;
  }

  // The parts that are not.
  std::vector<Range> Missing(Range range) const {
    std::vector<Range> parts;
    for (const Range& present : Within(range)) {
      if (range.begin < present.begin) parts.push_back({range.begin, present.begin});
      range.begin = present.end;
    }
    if (range.begin < range.end) parts.push_back(range);
    return parts;
  }

 private:
  // By where they begin.
  std::map<uint64_t, uint64_t> ends_;
};

}  // namespace evfs
