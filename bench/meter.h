// Time, latency and processor time of a stretch of work.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {

inline constexpr double kNoFigure = std::numeric_limits<double>::quiet_NaN();

// All in the unit of its row.
struct Figure {
  Figure(double cost = kNoFigure) : value(cost) {}

  double value;
  double p50 = kNoFigure;
  double p99 = kNoFigure;
  double p999 = kNoFigure;
  // Of this process, the children that it has waited for, and the engine. The kernel's own threads,
  // which do its write-back, are left out.
  double cpu = kNoFigure;
};

// The benchmark tells its workers of the place that is being measured through these variables.
inline constexpr const char* kEngineVariable = "BENCH_ENGINE_PID";
inline constexpr const char* kKernelFolderVariable = "BENCH_KERNEL_FOLDER";

// A kernel folder on the drive under that place.
std::string KernelFolder();

// It starts when it is made.
class Meter {
 public:
  // Calls `call(step)` for each step below `count`. In a long run only some are timed singly, since
  // the clock costs as much as the fastest calls.
  template <typename Call>
  void Repeat(uint64_t count, const Call& call) {
    // A prime, so that it meets no pattern of pages.
    const uint64_t stride = count > 50'000 ? 17 : 1;
    latencies_ns_.reserve(count / stride + 1);
    for (uint64_t step = 0, next = 0; step < count; ++step) {
      if (step != next) {
        call(step);
        continue;
      }
      next += stride;
      const Stopwatch watch;
      call(step);
      latencies_ns_.push_back(watch.ns());
    }
  }

  // For each of `count` operations so far, in units of `unit_ns`.
  Figure Per(uint64_t count, double unit_ns = 1) const;

 private:
  static double CpuNs();

  double start_cpu_ns_ = CpuNs();
  Stopwatch watch_;
  std::vector<double> latencies_ns_;
};

Figure Microseconds(uint64_t count, const auto& call) {
  Meter meter;
  meter.Repeat(count, call);
  return meter.Per(count, kMicrosecondNs);
}

}  // namespace evfs::bench
