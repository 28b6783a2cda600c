#include "bench/meter.h"

#include <sys/resource.h>

#include <algorithm>

#include "evfs/base/clock.h"

namespace evfs::bench {

std::string KernelFolder() { return getenv(kKernelFolderVariable); }

double Meter::CpuNs() {
  rusage children = {};
  getrusage(RUSAGE_CHILDREN, &children);
  int64_t total_ns = ReadClockNs(CLOCK_PROCESS_CPUTIME_ID);
  for (const timeval& time : {children.ru_utime, children.ru_stime}) {
    total_ns += time.tv_sec * kSecondNs + time.tv_usec * kMicrosecondNs;
  }
  if (const pid_t engine = atoi(getenv(kEngineVariable)); engine != 0) {
    clockid_t clock = 0;
    Require(clock_getcpuclockid(engine, &clock) == 0, "the engine is gone");
    total_ns += ReadClockNs(clock);
  }
  return static_cast<double>(total_ns);
}

Figure Meter::Per(uint64_t count, double unit_ns) const {
  Figure figure(watch_.ns_per(count) / unit_ns);
  figure.cpu = (CpuNs() - start_cpu_ns_) / static_cast<double>(count) / unit_ns;
  if (latencies_ns_.empty()) return figure;
  std::vector<double> latencies = latencies_ns_;
  const auto percentile = [&](size_t thousandths) {
    const auto place = latencies.begin() + latencies.size() * thousandths / 1000;
    std::ranges::nth_element(latencies, place);
    return *place / unit_ns;
  };
  figure.p50 = percentile(500);
  figure.p99 = percentile(990);
  figure.p999 = percentile(999);
  return figure;
}

}  // namespace evfs::bench
