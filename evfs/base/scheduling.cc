#include "evfs/base/scheduling.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "evfs/base/units.h"

namespace evfs {
namespace {

// The kernel's sched_attr, whose header clashes with libc's.
struct SchedulingAttributes {
  uint32_t bytes = sizeof(SchedulingAttributes);
  uint32_t policy = SCHED_OTHER;
  uint64_t flags = 0;
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t runtime_ns = 0;
  uint64_t deadline_ns = 0;
  uint64_t period_ns = 0;
};

// Nothing but a child that tries tells what a filter does.
bool Survives(long system_call) {
  if (prctl(PR_GET_SECCOMP) <= 0) return true;
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    syscall(system_call, 0, 0, 0);
    _exit(0);
  }
  int status = -1;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

}  // namespace

bool MaySetProcessors() {
  static const bool kAllowed = Survives(SYS_sched_setaffinity);
  return kAllowed;
}

bool SetProcessors(const cpu_set_t& processors) {
  if (MaySetProcessors()) return sched_setaffinity(0, sizeof(processors), &processors) == 0;
  errno = EPERM;
  return false;
}

void SetTimeSlice(bool shortest) {
  static constinit thread_local bool is_shortest = false;
  if (std::exchange(is_shortest, shortest) == shortest) return;
  static const bool kAllowed = Survives(SYS_sched_setattr);
  // Any other policy is an operator's choice.
  if (!kAllowed || sched_getscheduler(0) != SCHED_OTHER) return;
  const SchedulingAttributes wanted = {.nice = getpriority(PRIO_PROCESS, 0),
                                       .runtime_ns = shortest ? uint64_t{100 * kMicrosecondNs} : 0};
  syscall(SYS_sched_setattr, 0, &wanted, 0);
}

}  // namespace evfs
