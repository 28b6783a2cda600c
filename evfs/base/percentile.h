#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace evfs {

// How many values fell in each bucket, by the bucket's upper limit.
using Histogram = std::map<uint64_t, uint64_t>;

// The lowest limit that at least `share` of the values stay within. Nothing if there are none.
inline std::optional<uint64_t> Percentile(const Histogram& histogram, double share) {
  double total = 0;
  for (const auto& [limit, count] : histogram) total += static_cast<double>(count);
  double within = 0;
  for (const auto& [limit, count] : histogram) {
    within += static_cast<double>(count);
    if (count != 0 && within >= share * total) return limit;
  }
  return std::nullopt;
}

}  // namespace evfs
