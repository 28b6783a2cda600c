#include "evfs/base/affinity.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

namespace evfs {
namespace {

// Nothing else tells what a filter does.
bool ChildSurvivesTheCall() {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    const cpu_set_t none = {};
    sched_setaffinity(0, sizeof(none), &none);
    _exit(0);
  }
  int status = -1;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

}  // namespace

bool MaySetProcessors() {
  static const bool kAllowed = prctl(PR_GET_SECCOMP) <= 0 || ChildSurvivesTheCall();
  return kAllowed;
}

bool SetProcessors(const cpu_set_t& processors) {
  if (MaySetProcessors()) return sched_setaffinity(0, sizeof(processors), &processors) == 0;
  errno = EPERM;
  return false;
}

}  // namespace evfs
