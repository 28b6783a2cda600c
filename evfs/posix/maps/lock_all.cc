#include "evfs/posix/maps/lock_all.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <charconv>

#include "evfs/client/names/caller.h"
#include "evfs/client/runtime/whole_file.h"
#include "evfs/posix/maps/paging.h"

namespace evfs::posix {
namespace {

// Visits the parts of the mappings in `maps` that are not the library's.
template <typename Visit>
void ForEachPart(std::string_view maps, Visit visit) {
  for (size_t end = 0; (end = maps.find('\n')) != maps.npos; maps.remove_prefix(end + 1)) {
    uintptr_t at = 0;
    uintptr_t stop = 0;
    std::from_chars(std::from_chars(maps.begin(), maps.end(), at, 16).ptr + 1, maps.end(), stop,
                    16);
    while (at < stop) {
      const std::span<std::byte> own = client::Pages::LargeFrom(at);
      const uintptr_t own_start = own.empty() ? stop : AsWord(own.data());
      if (at < own_start) visit(at, std::min(own_start, stop) - at);
      at = RoundUp(own_start + own.size(), kPageBytes);
    }
  }
}

Status LockCurrent(bool on_fault) {
  TRY_ASSIGN(const KernelFd file, OpenKernel(SYS_open, "/proc/self/maps", O_RDONLY | O_CLOEXEC));
  TRY_ASSIGN(const client::PageVector<char> text, client::ReadWhole(file.get()));
  const std::string_view maps(text.begin(), text.end());
  rlimit limit = {};
  Kernel(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit);
  size_t total = 0;
  ForEachPart(maps, [&](uintptr_t, size_t bytes) { total += bytes; });
  if (total > limit.rlim_cur && !client::Caller::Current().Can(CAP_IPC_LOCK)) {
    return Status(limit.rlim_cur == 0 ? EPERM : ENOMEM);
  }
  // Like Linux, it passes over what cannot be read.
  ForEachPart(maps, [=](uintptr_t start, size_t bytes) {
    Kernel(SYS_mlock2, start, bytes, on_fault ? MLOCK_ONFAULT : 0);
  });
  return {};
}

}  // namespace

Status LockProgramMemory(int flags) {
  if ((flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) != 0 || (flags & ~MCL_ONFAULT) == 0) {
    return Status(EINVAL);
  }
  const bool future = (flags & MCL_FUTURE) != 0;
  // Nothing else takes back MCL_FUTURE.
  if (!future && client::Pages::future_locking != 0) Kernel(SYS_munlockall);
  if (!future) client::Pages::future_locking = 0;
  if ((flags & MCL_CURRENT) != 0) TRY(LockCurrent((flags & MCL_ONFAULT) != 0));
  if (!future) return {};
  TRY(TryKernel(SYS_mlockall, flags & ~MCL_CURRENT));
  client::Pages::future_locking = flags;
  return {};
}

}  // namespace evfs::posix
