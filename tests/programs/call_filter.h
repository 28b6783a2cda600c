#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <iterator>

namespace evfs::test {

// From here on, the system call gets this SECCOMP_RET_ verdict.
inline bool Filter(uint32_t call, uint32_t verdict) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, verdict),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter = {std::size(steps), steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

// As by Docker's default filter.
inline bool EnterContainerFilter() {
  return Filter(SYS_io_uring_setup, SECCOMP_RET_ERRNO | EPERM) &&
         Filter(SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM);
}

}  // namespace evfs::test
