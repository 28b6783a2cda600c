#include "evfs/posix/maps/named_buffers.h"

#include <poll.h>
#include <sys/epoll.h>

namespace evfs::posix {
namespace {

constexpr auto kShapes = [] {
  std::array<Shape, 512> shapes;
  // GCC 12 emits zeroes for the elements of such a table that are never assigned.
  shapes.fill(Shape());
  const auto set = [&](Shape shape, std::initializer_list<int> numbers) {
    for (const int number : numbers) shapes[number] = shape;
  };
  // They name addresses, do not return as others do, or are common and name nothing.
  set({Shape::kNoBuffers}, {SYS_mmap,
                            SYS_munmap,
                            SYS_mprotect,
                            SYS_pkey_mprotect,
                            SYS_mremap,
                            SYS_msync,
                            SYS_madvise,
                            SYS_mlock,
                            SYS_mlock2,
                            SYS_munlock,
                            SYS_mlockall,
                            SYS_munlockall,
                            SYS_remap_file_pages,
                            SYS_brk,
                            SYS_arch_prctl,
                            SYS_set_tid_address,
                            SYS_set_robust_list,
                            SYS_rseq,
                            SYS_clone,
                            SYS_clone3,
                            SYS_fork,
                            SYS_vfork,
                            SYS_exit,
                            SYS_exit_group,
                            SYS_rt_sigreturn,
                            SYS_sched_yield,
                            SYS_getpid,
                            SYS_gettid,
                            SYS_getppid,
                            SYS_getuid,
                            SYS_geteuid,
                            SYS_getgid,
                            SYS_getegid,
                            SYS_kill,
                            SYS_tgkill,
                            SYS_close,
                            SYS_lseek,
                            SYS_fsync,
                            SYS_fdatasync,
                            SYS_ftruncate,
                            SYS_flock,
                            SYS_pause});
  set({Shape::kArray, 1, 2, 1, Shape::kReceives}, {SYS_read, SYS_pread64, SYS_recvfrom});
  set({Shape::kArray, 1, 2, 1, Shape::kSends}, {SYS_write, SYS_pwrite64, SYS_sendto});
  set({Shape::kArray, 0, 1}, {SYS_getrandom, SYS_getcwd, SYS_init_module});
  set({Shape::kArray, 1, 2},
      {SYS_getdents, SYS_getdents64, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_msgsnd,
       SYS_msgrcv, SYS_mq_timedsend, SYS_mq_timedreceive, SYS_syslog});
  set({Shape::kArray, 2, 3}, {SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_setxattr,
                              SYS_lsetxattr, SYS_fsetxattr, SYS_add_key});
  set({Shape::kArray, 3, 4}, {SYS_setsockopt});
  set({Shape::kArray, 0, 1, sizeof(pollfd)}, {SYS_poll, SYS_ppoll});
  set({Shape::kArray, 1, 2, sizeof(epoll_event)},
      {SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2});
  set({Shape::kArray, 3, 2, sizeof(io_event)}, {SYS_io_getevents, SYS_io_pgetevents});
  set({Shape::kVector, 1, 2, sizeof(iovec), Shape::kReceives},
      {SYS_readv, SYS_preadv, SYS_preadv2});
  set({Shape::kVector, 1, 2, sizeof(iovec), Shape::kSends},
      {SYS_writev, SYS_pwritev, SYS_pwritev2});
  set({Shape::kVector, 1, 2, sizeof(iovec)},
      {SYS_vmsplice, SYS_process_vm_readv, SYS_process_vm_writev});
  set({Shape::kMessage, 1}, {SYS_sendmsg, SYS_recvmsg});
  set({Shape::kMessages, 1, 2, sizeof(mmsghdr)}, {SYS_sendmmsg, SYS_recvmmsg});
  set({Shape::kStrings, 1}, {SYS_execve});
  set({Shape::kStrings, 2}, {SYS_execveat});
  set({Shape::kFutexes, 0, 1, sizeof(futex_waitv)}, {SYS_futex_waitv});
  set({Shape::kRequests, 2, 1, sizeof(iocb*)}, {SYS_io_submit});
  set({Shape::kRequests}, {SYS_io_uring_enter});
  const auto limit = [&](uint8_t arguments, std::initializer_list<int> numbers) {
    for (const int number : numbers) shapes[number].arguments = arguments;
  };
  limit(1, {SYS_poll, SYS_open, SYS_access, SYS_unlink, SYS_mkdir, SYS_getrandom});
  limit(2, {SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv,
            SYS_pwritev, SYS_sendmsg, SYS_recvmsg, SYS_epoll_wait, SYS_openat, SYS_stat, SYS_fstat,
            SYS_rename, SYS_nanosleep, SYS_clock_gettime, SYS_getrusage, SYS_getdents64});
  limit(3, {SYS_fcntl, SYS_ioctl, SYS_newfstatat, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_accept,
            SYS_accept4});
  limit(4, {SYS_epoll_ctl, SYS_clock_nanosleep, SYS_wait4});
  shapes[SYS_rt_sigsuspend].mask = 0;
  shapes[SYS_ppoll].mask = 3;
  shapes[SYS_epoll_pwait].mask = shapes[SYS_epoll_pwait2].mask = 4;
  shapes[SYS_pselect6].mask = shapes[SYS_io_pgetevents].mask = 5;
  return shapes;
}();

}  // namespace

Shape ShapeOf(long number) {
  return static_cast<size_t>(number) < kShapes.size() ? kShapes[number] : Shape();
}

}  // namespace evfs::posix
