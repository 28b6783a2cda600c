// Linux's own asynchronous I/O, as libaio uses it. The kernel makes the contexts; requests on files
// of a mount, and their events, are kept beside them.

#include "evfs/posix/calls/aio_calls.h"

#include <linux/aio_abi.h>

#include <new>

#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/aio_context.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

// How long a waiter goes without looking at the kernel's events and at other threads' requests.
constexpr int64_t kLookAgainNs = kMillisecondNs;
// The same, in a context that has had no request on a file of a mount yet.
constexpr int64_t kFirstLookNs = 50 * kMillisecondNs;

// The contexts that have had a request on a file of a mount. Changed under Exclusive.
struct Known {
  std::atomic<aio_context_t> id = 0;
  AioContext* context = nullptr;
};
EVFS_TABLE constinit std::array<Known, 1024> known;
constinit std::atomic<uint32_t> known_end = 0;

Known* FindKnown(aio_context_t id) {
  for (Known& entry : std::span(known.data(), known_end)) {
    if (entry.id == id) return &entry;
  }
  return nullptr;
}

Result<AioContext*> Adopt(aio_context_t id) {
  if (id == 0) return Status(EINVAL);
  if (const Known* entry = FindKnown(id)) return entry->context;
  const client::Exclusive exclusive;
  if (const Known* entry = FindKnown(id)) return entry->context;
  TRY(TryKernel(SYS_io_submit, id, 0, nullptr));
  Known* entry = FindKnown(0);
  if (entry == nullptr && known_end == known.size()) return Status(EAGAIN);
  TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(sizeof(AioContext)));
  if (entry == nullptr) entry = &known[known_end++];
  entry->context = new (pages.Release()) AioContext(id);
  entry->id = id;
  // libaio skips the system call if the ring is empty, unless it does not know the magic number.
  KernelAioRing::Of(id).magic = 0;
  return entry->context;
}

Status SubmitOne(aio_context_t id, iocb** routed) {
  TRY_ASSIGN(File * file,
             UsableFile(Readable(*routed) ? static_cast<int>((*routed)->aio_fildes) : -1));
  if (file == nullptr) return TryKernel(SYS_io_submit, id, 1, routed).status();
  TRY_ASSIGN(AioContext * context, Adopt(id));
  return context->Submit(*file, **routed);
}

Outcome Submit(aio_context_t id, long count, iocb** requests) {
  for (long done = 0; done < count; ++done) {
    if (Status submitted = SubmitOne(id, requests + done); !submitted.ok()) {
      return done != 0 ? Outcome(done) : submitted;
    }
  }
  return count;
}

Outcome TakeEvents(aio_context_t id, long least, long most, io_event* out,
                   const timespec* timeout) {
  if (least < 0 || most < least || (timeout != nullptr && !Readable(timeout))) return Outside();
  constexpr int64_t kForeverSeconds = INT32_MAX;
  const int64_t deadline_ns = timeout == nullptr || timeout->tv_sec > kForeverSeconds
                                  ? INT64_MAX
                                  : MonotonicNs() + timeout->tv_sec * kSecondNs + timeout->tv_nsec;
  long got = 0;
  for (int64_t now_ns = 0;;) {
    const Known* entry = FindKnown(id);
    const int64_t slice_ns = entry != nullptr ? kLookAgainNs : kFirstLookNs;
    const int64_t until_ns = now_ns == 0 ? 0 : std::min(deadline_ns, now_ns + slice_ns);
    const Result<size_t> taken =
        entry != nullptr ? entry->context->Take({out + got, out + most}, until_ns) : Status(EAGAIN);
    if (taken.code() == EINTR) return got != 0 ? Outcome(got) : taken.status();
    if (taken.ok()) got += static_cast<long>(*taken);
    if (got == most) return got;
    // With no other thread to submit, the kernel has all that can come.
    const bool last = now_ns == 0 && !taken.ok() && !MayHaveThreads();
    const timespec wait = ToTimespec(taken.ok() ? 0 : until_ns - now_ns);
    const Outcome kernels = TryKernel(SYS_io_getevents, id, last ? least : 1, most - got, out + got,
                                      last ? timeout : &wait);
    if (!kernels.ok()) return got != 0 ? got : kernels;
    // The context may have had its first request on a mount during that wait.
    if (entry == nullptr) entry = FindKnown(id);
    if (entry != nullptr) entry->context->Translate({out + got, static_cast<size_t>(*kernels)});
    got += *kernels;
    if (last || got >= least || (now_ns = MonotonicNs()) >= deadline_ns) return got;
  }
}

Outcome GetEvents(RoutedSyscall& routed) {
  ++AioContext::takers;
  Outcome taken = TakeEvents(routed[0], routed[1], routed[2], routed[3], routed[4]);
  --AioContext::takers;
  return taken;
}

Outcome GetEventsUnmasked(RoutedSyscall& routed) {
  struct Mask {
    const void* signals;
    size_t bytes;
  };
  const Mask* mask = routed[5];
  if (mask != nullptr && mask->signals != nullptr) return Status(ENOSYS);
  return GetEvents(routed);
}

Outcome Destroy(aio_context_t id) {
  if (Known* entry = FindKnown(id)) {
    entry->context->Drain();
    const client::Exclusive exclusive;
    client::Pages::Free(entry->context, sizeof(AioContext));
    entry->id = 0;
  }
  return Outside();
}

Verdict ScreenSubmit(const Route&, Syscall& call) {
  iocb** requests = call.Arg<iocb**>(2);
  if (Process::current()->descriptors.end() == 0) return Verdict::kPass;
  for (long i = 0; i < call.args[1] && Readable(requests + i) && Readable(requests[i]); ++i) {
    if (Concerns(static_cast<int>(requests[i]->aio_fildes))) return Verdict::kServe;
  }
  return Verdict::kPass;
}

Verdict ScreenContext(const Route&, Syscall& call) {
  return ServeIf(call.args[0] != 0 && FindKnown(call.args[0]) != nullptr);
}

// Another thread may make the context's first request on a mount while this one waits.
Verdict ScreenWait(const Route& route, Syscall& call) {
  return call.args[0] != 0 && MayHaveThreads() ? Verdict::kServe : ScreenContext(route, call);
}

constexpr Route kRoutes[] = {
    {SYS_io_submit, ScreenSubmit, [](RoutedSyscall& r) { return Submit(r[0], r[1], r[2]); }},
    {SYS_io_getevents, ScreenWait, GetEvents},
    {SYS_io_pgetevents, ScreenContext, GetEventsUnmasked},
    {SYS_io_destroy, ScreenContext, [](RoutedSyscall& r) { return Destroy(r[0]); }},
};

}  // namespace

Routes AioRoutes() { return kRoutes; }

bool ForgetAioContexts() {
  if (known_end == 0) return false;
  for (Known& entry : std::span(known.data(), known_end.exchange(0))) entry.id = 0;
  return true;
}

}  // namespace evfs::posix
