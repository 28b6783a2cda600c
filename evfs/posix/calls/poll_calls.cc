// Waiting for descriptors. A file is always ready, which its placeholder is not.

#include <poll.h>
#include <sys/select.h>

#include "evfs/posix/calls/route.h"
#include "evfs/posix/process/mount_table.h"

namespace evfs::posix {
namespace {

bool IsFile(int fd) {
  const File* file = Process::current()->descriptors.Find(fd);
  return file != nullptr && !file->path_only();
}

std::span<pollfd> WatchesOf(const Syscall& call) {
  return {call.Arg<pollfd*>(0), call.Arg<uint32_t>(1)};
}

Verdict ScreenPoll(const Route&, Syscall& call) {
  const std::span<pollfd> watches = WatchesOf(call);
  if ((Process::current()->descriptors.end() == 0 && !AnyMountTableOpen()) || watches.empty() ||
      !Readable(watches.data()) || !Readable(&watches.back())) {
    return Verdict::kPass;
  }
  for (const pollfd& watch : watches) {
    if (AnyMountTableOpen() && (watch.events & POLLIN) == 0) WaitForMounts(watch.fd);
    if (IsFile(watch.fd)) return Verdict::kServe;
  }
  return Verdict::kPass;
}

Outcome Poll(RoutedSyscall& routed) {
  constexpr short kAlways = POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM;
  // The kernel skips negative descriptors. No program uses these ones.
  constexpr int kHidden = INT_MIN + DescriptorTable::kCapacity;
  const std::span<pollfd> watches = WatchesOf(routed.call);
  long ready = 0;
  for (pollfd& watch : watches) {
    if (!IsFile(watch.fd)) continue;
    watch.fd += kHidden;
    if ((watch.events & kAlways) != 0) ++ready;
  }
  const Outcome others =
      ready != 0 ? TryKernel(SYS_poll, watches.data(), watches.size(), 0) : routed.RunInKernel();
  for (pollfd& watch : watches) {
    if (watch.fd < kHidden || watch.fd >= kHidden + int{DescriptorTable::kCapacity}) continue;
    watch.fd -= kHidden;
    watch.revents = static_cast<short>(watch.events & kAlways);
  }
  return others.ok() ? *others + ready : others;
}

// The sets of a select() call, for reading, writing and exceptions.
class Sets {
 public:
  static constexpr int kCount = 3;
  static constexpr int kExceptions = 2;

  explicit Sets(const Syscall& call) : call_(call) {}

  // Visits each file in each set, with the word and the bit that it has there.
  template <typename Visit>
  void ForEachFile(Visit visit) const {
    const int end = std::min<int>(call_.Arg<int>(0), Process::current()->descriptors.end());
    for (int set = 0; set < kCount && end > 0; ++set) {
      auto* words = call_.Arg<uint64_t*>(1 + set);
      if (words == nullptr || !Readable(words)) continue;
      for (int fd = 0; fd < end; ++fd) {
        const uint64_t bit = uint64_t{1} << fd % 64;
        if ((words[fd / 64] & bit) != 0 && IsFile(fd)) visit(set, words[fd / 64], bit);
      }
    }
  }

 private:
  const Syscall& call_;
};

Verdict ScreenSelect(const Route&, Syscall& call) {
  const auto* const exceptions = call.Arg<const fd_set*>(1 + Sets::kExceptions);
  if (AnyMountTableOpen() && exceptions != nullptr && Readable(exceptions)) {
    for (int fd = 0; fd < std::min(call.Arg<int>(0), FD_SETSIZE); ++fd) {
      if (FD_ISSET(fd, exceptions)) WaitForMounts(fd);
    }
  }
  bool any = false;
  Sets(call).ForEachFile([&](int, uint64_t&, uint64_t) { any = true; });
  return ServeIf(any);
}

Outcome Select(RoutedSyscall& routed) {
  struct Ready {
    uint64_t* word;
    uint64_t bit;
  };
  const size_t room = Sets::kCount * Process::current()->descriptors.end();
  TRY_ASSIGN(const client::Pages pages, client::Pages::Allocate(room * sizeof(Ready)));
  Ready* ready = pages.get<Ready>();
  size_t count = 0;
  Sets(routed.call).ForEachFile([&](int set, uint64_t& word, uint64_t bit) {
    word &= ~bit;
    if (set != Sets::kExceptions && count < room) ready[count++] = {&word, bit};
  });
  const std::array<long, 6>& args = routed.call.args;
  timeval no_wait = {};
  const Outcome others = count != 0
                             ? TryKernel(SYS_select, args[0], args[1], args[2], args[3], &no_wait)
                             : routed.RunInKernel();
  for (const Ready& file : std::span(ready, count)) *file.word |= file.bit;
  return others.ok() ? *others + static_cast<long>(count) : others;
}

Verdict ScreenEpoll(const Route&, Syscall& call) {
  if (AnyMountTableOpen()) WaitForMounts(call.Arg<int>(2));
  return ServeIf(IsFile(call.Arg<int>(2)));
}

constexpr Route kRoutes[] = {
    {SYS_poll, ScreenPoll, Poll},
    {SYS_ppoll, ScreenPoll, Poll},
    {SYS_select, ScreenSelect, Select},
    {SYS_pselect6, ScreenSelect, Select},
    {SYS_epoll_ctl, ScreenEpoll, [](RoutedSyscall&) -> Outcome { return Status(EPERM); }},
};

}  // namespace

Routes PollRoutes() { return kRoutes; }

}  // namespace evfs::posix
