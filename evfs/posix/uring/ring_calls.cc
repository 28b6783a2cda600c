// The three calls of io_uring.

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/uring/ring.h"

namespace evfs::posix {
namespace {

// Newer than the oldest kernel headers that this builds with.
constexpr uint32_t kUseRegisteredRing = 1U << 31;
constexpr uint32_t kResizeRings = 33;
// IORING_FEAT_RECVSEND_BUNDLE, which came with IORING_NOP_INJECT_RESULT.
constexpr uint32_t kSinceNopResults = 1U << 14;
// Flags from this on lay the entries out in other ways. Such a ring is left to the kernel.
constexpr uint32_t kFirstUnknownFlag = 1U << 19;

// The rings that the thread has registered, each with a use.
constinit thread_local std::array<Ring*, 16> registered = {};

Ring* PeekRing(uint32_t number, bool is_registered) {
  if (!is_registered) return Sidecars::Peek<Ring>(static_cast<int>(number));
  return number < registered.size() ? ThisThread(registered)[number] : nullptr;
}

SidecarUse<Ring> FindRing(uint32_t number, bool is_registered) {
  if (!is_registered) return Sidecars::Find<Ring>(static_cast<int>(number));
  Ring* const ring = PeekRing(number, true);
  return SidecarUse<Ring>(ring != nullptr && ring->Retain() ? ring : nullptr);
}

void SetRegistered(uint32_t index, Ring* ring) {
  if (index >= registered.size()) return;
  const SidecarUse<Ring> old(std::exchange(ThisThread(registered)[index], ring));
}

Outcome SetUp(uint32_t entries, io_uring_params* given) {
  if (!Readable(given, sizeof(*given)) || given->flags >= kFirstUnknownFlag) return Outside();
  io_uring_params layout = *given;
  const uint32_t asked = layout.flags;
  const bool polled = (asked & IORING_SETUP_SQPOLL) != 0;
  // Programs try these first, and go without them once they are refused.
  constexpr uint32_t kNeedEntering =
      IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_DEFER_TASKRUN;
  if (polled && (asked & kNeedEntering) != 0) return Status(EINVAL);
  layout.flags &=
      ~(kSetupRegisteredOnly | (polled ? IORING_SETUP_SQPOLL | IORING_SETUP_SQ_AFF : 0));
  TRY_ASSIGN(KernelFd fd, OpenKernel(SYS_io_uring_setup, entries, &layout));
  TRY_ASSIGN(SidecarUse<Ring> ring, Sidecars::Make<Ring>());
  TRY(ring->queues.Map(fd.get(), layout));
  ring->seems_polled = polled;
  ring->nops_have_results = (layout.features & kSinceNopResults) != 0;
  if (polled) ring->queues.flags() |= IORING_SQ_NEED_WAKEUP;
  layout.flags = asked;
  if (!shm::GuardedCopy(given, &layout, sizeof(layout))) return Status(EFAULT);
  if ((asked & kSetupRegisteredOnly) == 0) {
    TRY(Sidecars::Install(fd.get(), *ring));
    return fd.Release();
  }
  TRY(ring->KeepDescriptor(fd.get()));
  io_uring_rsrc_update any = {.offset = UINT32_MAX, .data = static_cast<uint64_t>(fd.get())};
  TRY(TryKernel(SYS_io_uring_register, fd.get(), IORING_REGISTER_RING_FDS, &any, 1));
  SetRegistered(any.offset, ring.Release());
  return any.offset;
}

Verdict ScreenEnter(const Route&, Syscall& call) {
  const auto flags = call.Arg<uint32_t>(3);
  Ring* const ring = PeekEnteredRing(call);
  if (ring == nullptr) return Verdict::kPass;
  return ServeIf(ring->NeedsLook(call.Arg<uint32_t>(1)) ||
                 ((flags & IORING_ENTER_GETEVENTS) != 0 &&
                  ring->flights.load(std::memory_order_relaxed) != nullptr));
}

Outcome Enter(RoutedSyscall& routed) {
  const uint32_t count = routed[1];
  const uint32_t least = routed[2];
  const uint32_t flags = routed[3];
  const bool waits = (flags & IORING_ENTER_GETEVENTS) != 0;
  long submitted = 0;
  {
    const SidecarUse<Ring> ring = FindRing(routed[0], (flags & IORING_ENTER_REGISTERED_RING) != 0);
    if (!ring) return Outside();
    const std::lock_guard lock(ring->mutex);
    const Queues& queues = ring->queues;
    if (ring->seems_polled) {
      for (long sent = 1; sent != 0 && queues.pending() != 0;) {
        TRY_ASSIGN(sent, Submit(*ring, routed[0], queues.pending(), flags));
      }
      submitted = count;
    } else if (count != 0) {
      TRY_ASSIGN(submitted, Submit(*ring, routed[0], count, flags));
    }
    if (submitted != count || !waits) return submitted;
    const uint32_t ready = queues.ready();
    if (count != 0 && ready >= least && !ring->seems_polled) return submitted;
    if (Flights* const flights = ring->flights) {
      // A timeout or a signal mask is the kernel's to apply, so then the helper collects.
      const bool plain = routed[4].value == 0;
      const Status waited = flights->Await(plain && ready < least ? least - ready : 0);
      if (!waited.ok()) return submitted != 0 ? Outcome(submitted) : waited;
      if (least != 0 && queues.ready() >= least) return submitted;
    }
  }
  const std::array<long, 6>& args = routed.call.args;
  Outcome waited = TryKernel(SYS_io_uring_enter, args[0], 0, args[2], args[3], args[4], args[5]);
  return submitted != 0 ? submitted : waited;
}

// For the three ways to register files that take a structure of `bytes`.
template <typename Update>
Outcome RegisterFiles(Ring& ring, RoutedSyscall& routed, size_t bytes) {
  if (!Readable(routed[2], bytes)) return Outside();
  Update update = {};
  std::memcpy(&update, routed[2], bytes);
  uint32_t first = 0;
  if constexpr (requires { update.offset; }) first = update.offset;
  const uint32_t count =
      bytes == sizeof(io_uring_rsrc_update) ? static_cast<uint32_t>(routed[3]) : update.nr;
  if (update.data == 0 ||
      (bytes != sizeof(io_uring_rsrc_update) && static_cast<uint32_t>(routed[3]) != bytes))
    return Outside();
  return ring.SetFiles(first, reinterpret_cast<const int*>(update.data), count,
                       [&](const int* fds) {
                         update.data = AsWord(fds);
                         return TryKernel(SYS_io_uring_register, routed[0].value, routed[1].value,
                                          &update, routed[3].value);
                       });
}

Outcome RegisterRings(RoutedSyscall& routed, bool registers) {
  TRY_ASSIGN(const long done, routed.RunInKernel());
  for (const io_uring_rsrc_update& each :
       std::span(static_cast<io_uring_rsrc_update*>(routed[2]), done)) {
    SidecarUse<Ring> ring = registers ? FindRing(each.data, false) : SidecarUse<Ring>();
    if (ring) {
      const std::lock_guard lock(ring->mutex);
      TRY(ring->KeepDescriptor(static_cast<int>(each.data)));
    }
    SetRegistered(each.offset, ring.Release());
  }
  return done;
}

Outcome Register(RoutedSyscall& routed) {
  const uint32_t command = static_cast<uint32_t>(routed[1]) & ~kUseRegisteredRing;
  if (command == IORING_REGISTER_RING_FDS || command == IORING_UNREGISTER_RING_FDS) {
    return RegisterRings(routed, command == IORING_REGISTER_RING_FDS);
  }
  const SidecarUse<Ring> ring = FindRing(routed[0], command != static_cast<uint32_t>(routed[1]));
  if (!ring) return Outside();
  const std::lock_guard lock(ring->mutex);
  switch (command) {
    case IORING_REGISTER_FILES:
      if (routed[2].value == 0) return Outside();
      return ring->SetFiles(0, routed[2], routed[3], [&](const int* fds) {
        return TryKernel(SYS_io_uring_register, routed[0].value, routed[1].value, fds,
                         routed[3].value);
      });
    case IORING_REGISTER_FILES2:
      return RegisterFiles<io_uring_rsrc_register>(*ring, routed, sizeof(io_uring_rsrc_register));
    case IORING_REGISTER_FILES_UPDATE:
      return RegisterFiles<io_uring_rsrc_update2>(*ring, routed, sizeof(io_uring_rsrc_update));
    case IORING_REGISTER_FILES_UPDATE2:
      return RegisterFiles<io_uring_rsrc_update2>(*ring, routed, sizeof(io_uring_rsrc_update2));
    case IORING_UNREGISTER_FILES:
      TRY(routed.RunInKernel());
      ring->fixed.Clear();
      return 0;
    case kResizeRings: {
      TRY(routed.RunInKernel());
      io_uring_params layout = *static_cast<io_uring_params*>(routed[2]);
      layout.flags = ring->queues.setup_flags();
      return Done(ring->queues.Map(
          ring->own.valid() ? ring->own.get() : static_cast<int>(routed[0]), layout));
    }
    default:
      return Outside();
  }
}

constexpr Route kRoutes[] = {
    {SYS_io_uring_setup, ScreenNothing, [](RoutedSyscall& r) { return SetUp(r[0], r[1]); }},
    {SYS_io_uring_enter, ScreenEnter, Enter},
    {SYS_io_uring_register, ScreenNothing, Register},
};

}  // namespace

Ring* PeekEnteredRing(const Syscall& call) {
  return PeekRing(call.Arg<uint32_t>(0),
                  (call.Arg<uint32_t>(3) & IORING_ENTER_REGISTERED_RING) != 0);
}

Routes RingRoutes() { return kRoutes; }

}  // namespace evfs::posix
