// The threads that pollers run on, as far as both drivers agree on them.
#pragma once

#include <sched.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "evfs/base/result.h"

namespace evfs {

struct Reactor {
  // Called over and over, until it returns false.
  std::function<bool()> poller;
  // The processor to pin it to, or -1.
  int cpu = -1;
};

// Where reactors may run. It notes the calling thread's processors, and gives them back at its end.
class CpuAffinity {
 public:
  explicit CpuAffinity(std::span<const Reactor> reactors);
  CpuAffinity(const CpuAffinity&) = delete;
  CpuAffinity& operator=(const CpuAffinity&) = delete;
  ~CpuAffinity();

  // EINVAL if a reactor wants a processor that this process cannot have.
  Status Check() const;
  // Makes the calling thread that reactor: pins it or lets it float, and names any but the first.
  void Enter(size_t index) const;

 private:
  void Unpin() const;

  std::span<const Reactor> reactors_;
  cpu_set_t allowed_{};
};

// The processor time that each running reactor's thread has used. Any thread.
std::vector<int64_t> ReactorCpuNs();

// Runs the first on the calling thread and each other on a new one, until all have finished.
Status RunOnThreads(std::span<const Reactor> reactors);

// Calls `poller` with each index below `count` in turn, until it has returned false for all.
void RunInTurns(size_t count, const std::function<bool(size_t index)>& poller);

}  // namespace evfs
