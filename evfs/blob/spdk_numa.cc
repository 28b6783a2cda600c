// DPDK links libnuma, which tries a memory policy as it loads. A filter that kills for
// sched_setaffinity does so for that too, before even the builtin driver could start.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "evfs/base/scheduling.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" long set_mempolicy(int mode, const unsigned long* nodes, unsigned long node_count) {
  if (evfs::MaySetProcessors()) return syscall(SYS_set_mempolicy, mode, nodes, node_count);
  errno = EPERM;
  return -1;
}
