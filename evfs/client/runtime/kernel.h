// The client's own way to the kernel, which is safe in signal handlers and vfork children.
#pragma once

#include <linux/prctl.h>
#include <sys/syscall.h>

#include <cstdint>
#include <ctime>
#include <type_traits>
#include <utility>

#include "evfs/base/clock.h"
#include "evfs/base/result.h"
#include "evfs/base/units.h"
#include "evfs/client/runtime/this_thread.h"
#include "evfs/client/runtime/x86_64.h"

// A file with this section has the client in it, whose own system calls are never intercepted.
#define EVFS_CLIENT_SECTION ".evfs_client"

namespace evfs {

template <typename T>
long AsWord(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Returns a value or a negated errno.
template <typename... Args>
long Kernel(long number, Args... args) {
  return EnterKernel(number, AsWord(args)...);
}

inline bool IsFailure(long result) { return result < 0 && result > -4096; }

// From what a system call returns, and back.
inline Result<long> FromKernel(long result) {
  if (IsFailure(result)) return Status(static_cast<int>(-result));
  return result;
}
inline long AsKernel(const Result<long>& result) { return result.ok() ? *result : -result.code(); }

template <typename... Args>
Result<long> TryKernel(long number, Args... args) {
  return FromKernel(Kernel(number, args...));
}

// A system-call filter may kill for a call that the program itself never makes.
inline bool HasSyscallFilter() { return Kernel(SYS_prctl, PR_GET_SECCOMP) > 0; }

// Owns a kernel descriptor.
class KernelFd {
 public:
  KernelFd() = default;
  explicit KernelFd(long fd) : fd_(fd < 0 ? -1 : static_cast<int>(fd)) {}
  KernelFd(KernelFd&& other) noexcept : fd_(other.Release()) {}
  KernelFd& operator=(KernelFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~KernelFd() {
    if (valid()) Kernel(SYS_close, fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// For a call that makes a descriptor.
template <typename... Args>
Result<KernelFd> OpenKernel(long number, Args... args) {
  TRY_ASSIGN(const long fd, TryKernel(number, args...));
  return KernelFd(fd);
}

}  // namespace evfs
