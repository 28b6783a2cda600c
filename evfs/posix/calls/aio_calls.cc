// Linux's own asynchronous I/O, as libaio uses it. The kernel makes the contexts; requests on files
// of a mount, and their events, are kept beside them. As in the kernel, only direct I/O is still
// in flight when io_submit() returns.

#include "evfs/posix/calls/aio_calls.h"

#include <linux/aio_abi.h>
#include <sys/single_threaded.h>

#include <mutex>
#include <new>

#include "evfs/client/data/call_queue.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

// How long a waiter goes without looking at the kernel's events and at other threads' requests.
constexpr int64_t kLookAgainNs = kMillisecondNs;
// The same, in a context that has had no request on a file of a mount yet.
constexpr int64_t kFirstLookNs = 50 * kMillisecondNs;

class Context {
 public:
  Context() {}

  Status Submit(File& file, iocb& routed);
  // Moves events to `out`. If there are none it may sleep first, until about `deadline_ns`.
  // EAGAIN if it has nothing to wait for.
  Result<size_t> Take(std::span<io_event> out, int64_t deadline_ns);
  void Drain();

 private:
  // The system's default limit on requests.
  static constexpr uint32_t kCapacity = 65536;

  void Post(uint64_t data, uint64_t routed, long result) {
    events_[(first_ + count_++) % kCapacity] = {data, routed, result, 0};
  }
  void Collect();
  Status AwaitOne();
  void Linger(int64_t deadline_ns);
  Result<bool> StartDirect(File& file, const iocb& routed);

  client::Mutex mutex_;
  client::CallQueue queue_;
  client::YieldBackoff backoff_;
  uint32_t first_ = 0;
  uint32_t count_ = 0;
  io_event events_[kCapacity];
};

void Context::Collect() {
  while (const auto done = queue_.TakeFinished()) Post(done->tags[0], done->tags[1], done->result);
}

Status Context::AwaitOne() {
  Status slept = queue_.queue_pair()->Doze([this] { return queue_.AnyFinished(); });
  Collect();
  return slept;
}

void Context::Drain() {
  const std::lock_guard lock(mutex_);
  while (!queue_.idle()) (void)AwaitOne();
}

// False for a request that has to be done on the spot.
Result<bool> Context::StartDirect(File& file, const iocb& routed) {
  const bool writes = routed.aio_lio_opcode == IOCB_CMD_PWRITE;
  const iovec buffer = {reinterpret_cast<void*>(routed.aio_buf), routed.aio_nbytes};
  const auto offset_bytes = static_cast<uint64_t>(routed.aio_offset);
  const uint64_t limit = std::min<uint64_t>(shm::kMaxFileBytes, Process::current->max_file_bytes);
  if ((!writes && routed.aio_lio_opcode != IOCB_CMD_PREAD) ||
      (file.flags() & (O_DIRECT | O_APPEND)) != O_DIRECT || file.set_id() ||
      routed.aio_rw_flags != 0 || (routed.aio_flags & IOCB_FLAG_RESFD) != 0 ||
      buffer.iov_len == 0 || buffer.iov_len > shm::kMaxTransferBytes ||
      offset_bytes + buffer.iov_len > limit || !CheckBuffer(buffer.iov_base).ok() ||
      !client::AlignedForDirect({&buffer, buffer.iov_len}, offset_bytes)) {
    return false;
  }
  while (true) {
    const auto started =
        queue_.Start({&file,
                      writes ? shm::CallKind::kWriteDirect : shm::CallKind::kRead,
                      writes ? client::SyncCallFlags(file.flags()) : shm::kCallDirect,
                      buffer,
                      offset_bytes,
                      {routed.aio_data, reinterpret_cast<uint64_t>(&routed)}});
    if (started.ok()) {
      if (const auto& done = *started) Post(done->tags[0], done->tags[1], done->result);
      return true;
    }
    if (started.code() != EAGAIN) return started.status();
    (void)AwaitOne();
  }
}

Outcome Perform(File& file, const iocb& routed) {
  const iovec single = {reinterpret_cast<void*>(routed.aio_buf), routed.aio_nbytes};
  const auto* pieces = reinterpret_cast<const iovec*>(routed.aio_buf);
  const auto count = static_cast<long>(routed.aio_nbytes);
  switch (routed.aio_lio_opcode) {
    case IOCB_CMD_PREAD:
      return ReadVector(file, &single, 1, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PWRITE:
      return WriteVector(file, &single, 1, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PREADV:
      return ReadVector(file, pieces, count, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PWRITEV:
      return WriteVector(file, pieces, count, routed.aio_offset, routed.aio_rw_flags);
    default:
      return Done(client::Sync(file, routed.aio_lio_opcode == IOCB_CMD_FDSYNC));
  }
}

Status Context::Submit(File& file, iocb& routed) {
  const uint16_t opcode = routed.aio_lio_opcode;
  const bool reads = opcode == IOCB_CMD_PREAD || opcode == IOCB_CMD_PREADV;
  const bool writes = opcode == IOCB_CMD_PWRITE || opcode == IOCB_CMD_PWRITEV;
  if (!reads && !writes && opcode != IOCB_CMD_FSYNC && opcode != IOCB_CMD_FDSYNC)
    return Status(EINVAL);
  if ((reads && !file.readable()) || (writes && !file.writable())) return Status(EBADF);
  if (routed.aio_offset < 0 || (reads && !file.regular())) return Status(EINVAL);

  const std::lock_guard lock(mutex_);
  if (count_ + shm::kReplySlots >= kCapacity) return Status(EAGAIN);
  TRY_ASSIGN(const bool started, StartDirect(file, routed));
  if (started) return {};
  const Outcome outcome = Perform(file, routed);
  Post(routed.aio_data, reinterpret_cast<uint64_t>(&routed),
       outcome.ok() ? *outcome : -outcome.code());
  if (const uint64_t one = 1; (routed.aio_flags & IOCB_FLAG_RESFD) != 0) {
    Kernel(SYS_write, routed.aio_resfd, &one, sizeof(one));
  }
  return {};
}

// Lets go of the mutex between looks, so that others may submit.
void Context::Linger(int64_t deadline_ns) {
  const auto ready = [this] {
    const std::lock_guard lock(mutex_);
    Collect();
    return count_ != 0 || queue_.idle();
  };
  client::YieldBackoff backoff = backoff_;
  mutex_.unlock();
  backoff.YieldUntil(ready, deadline_ns);
  mutex_.lock();
  backoff_ = backoff;
}

Result<size_t> Context::Take(std::span<io_event> out, int64_t deadline_ns) {
  const std::lock_guard lock(mutex_);
  Collect();
  if (count_ == 0 && deadline_ns != 0 && !queue_.idle()) Linger(deadline_ns);
  if (count_ == 0 && deadline_ns != 0) {
    if (queue_.idle()) return Status(EAGAIN);
    // Others may submit while this thread sleeps.
    const auto finished = [this] {
      const bool any = queue_.AnyFinished();
      mutex_.unlock();
      return any;
    };
    Status slept = queue_.queue_pair()->Doze(finished, deadline_ns);
    mutex_.lock();
    if (slept.code() == EINTR) return slept;
    Collect();
  }
  const size_t taken = std::min<size_t>(out.size(), count_);
  for (io_event& event : out.first(taken)) event = events_[first_++ % kCapacity];
  count_ -= taken;
  if (count_ == 0) first_ = 0;
  return taken;
}

// The contexts that have had a request on a file of a mount. Changed under Exclusive.
struct Known {
  std::atomic<aio_context_t> id = 0;
  Context* context = nullptr;
};
constinit std::array<Known, 1024> known;
constinit std::atomic<uint32_t> known_end = 0;

Known* FindKnown(aio_context_t id) {
  for (Known& entry : std::span(known.data(), known_end)) {
    if (entry.id == id) return &entry;
  }
  return nullptr;
}

Result<Context*> Adopt(aio_context_t id) {
  if (id == 0) return Status(EINVAL);
  if (const Known* entry = FindKnown(id)) return entry->context;
  const client::Exclusive exclusive;
  if (const Known* entry = FindKnown(id)) return entry->context;
  TRY(TryKernel(SYS_io_submit, id, 0, nullptr));
  Known* entry = FindKnown(0);
  if (entry == nullptr && known_end == known.size()) return Status(EAGAIN);
  TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(sizeof(Context)));
  if (entry == nullptr) entry = &known[known_end++];
  entry->context = new (pages.Release()) Context;
  entry->id = id;
  // A context is the address of the kernel's ring. libaio skips the system call if the ring is
  // empty, unless it does not know the ring's magic number, which is its fifth word.
  reinterpret_cast<uint32_t*>(id)[4] = 0;
  return entry->context;
}

Status SubmitOne(aio_context_t id, iocb** routed) {
  TRY_ASSIGN(File * file,
             UsableFile(Readable(*routed) ? static_cast<int>((*routed)->aio_fildes) : -1));
  if (file == nullptr) return TryKernel(SYS_io_submit, id, 1, routed).status();
  TRY_ASSIGN(Context * context, Adopt(id));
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

Outcome GetEvents(aio_context_t id, long least, long most, io_event* out, const timespec* timeout) {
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
    const timespec wait = ToTimespec(taken.ok() ? 0 : until_ns - now_ns);
    const Outcome kernels = TryKernel(SYS_io_getevents, id, 1, most - got, out + got, &wait);
    if (!kernels.ok()) return got != 0 ? got : kernels;
    got += *kernels;
    if (got >= least || (now_ns = MonotonicNs()) >= deadline_ns) return got;
  }
}

Outcome GetEventsUnmasked(RoutedSyscall& routed) {
  struct Mask {
    const void* signals;
    size_t bytes;
  };
  const Mask* mask = routed[5];
  if (mask != nullptr && mask->signals != nullptr) return Status(ENOSYS);
  return GetEvents(routed[0], routed[1], routed[2], routed[3], routed[4]);
}

Outcome Destroy(aio_context_t id) {
  if (Known* entry = FindKnown(id)) {
    entry->context->Drain();
    const client::Exclusive exclusive;
    Kernel(SYS_munmap, entry->context, sizeof(Context));
    entry->id = 0;
  }
  return Outside();
}

Verdict ScreenSubmit(const Route&, Syscall& call) {
  iocb** requests = call.Arg<iocb**>(2);
  if (Process::current->descriptors.end() == 0) return Verdict::kPass;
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
  const bool may_wait = call.args[0] != 0 && call.args[1] > 0 && __libc_single_threaded == 0;
  return may_wait ? Verdict::kServe : ScreenContext(route, call);
}

constexpr Route kRoutes[] = {
    {SYS_io_submit, ScreenSubmit, [](RoutedSyscall& r) { return Submit(r[0], r[1], r[2]); }},
    {SYS_io_getevents, ScreenWait,
     [](RoutedSyscall& r) { return GetEvents(r[0], r[1], r[2], r[3], r[4]); }},
    {SYS_io_pgetevents, ScreenContext, GetEventsUnmasked},
    {SYS_io_destroy, ScreenContext, [](RoutedSyscall& r) { return Destroy(r[0]); }},
};

}  // namespace

Routes AioRoutes() { return kRoutes; }

void ForgetAioContexts() {
  for (Known& entry : std::span(known.data(), known_end.exchange(0))) entry.id = 0;
}

}  // namespace evfs::posix
