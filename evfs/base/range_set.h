#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace evfs {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

// A set of numbers, kept as ranges.
class RangeSet {
 public:
  bool empty() const { return ends_.empty(); }

  void Add(Range range) {
    auto it = ends_.upper_bound(range.begin);
    if (it != ends_.begin() && std::prev(it)->second >= range.begin) --it;
    while (it != ends_.end() && it->first <= range.end) {
      range = {std::min(range.begin, it->first), std::max(range.end, it->second)};
      it = ends_.erase(it);
    }
    ends_.emplace(range.begin, range.end);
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
